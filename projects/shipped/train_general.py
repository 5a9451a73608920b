#!/usr/bin/env python
"""Build the general model or cocg: choose the vocabulary, label the boxes, train and export.

Run it again after an interrupt, and it resumes where it stopped. See docs/models.md.
"""

import logging
import os
from argparse import ArgumentParser, Namespace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import torch
from cocg import train_cocg
from detectron2.config import CfgNode
from detectron2.structures import Boxes
from filelock import FileLock
from labels import Labeller
from photos import Labelled, Photos, classed_photos, flickr_photos, write_dataset
from refit import Marked, encode_boxes, refit
from teacher import Teacher
from torch import Tensor
from tqdm import tqdm
from words import RENAMED, all_names, common_names, phrases_by_name, renamed, usual_phrases

from densecap_d2 import model_zoo, register_densecap_dataset
from densecap_d2.architectures import load_for_inference
from densecap_d2.checkpoint.model_file import export_model
from densecap_d2.cli import execute, main
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.everyday import EverydayRCNN
from densecap_d2.everyday.networks.siglip import LOGIT_SCALE, Siglip
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.io.files import atomic_write, digest_of_file, read_text
from densecap_d2.settings.reading import override

logger = logging.getLogger("densecap_d2")

SOURCES = ("coco", "ade20k", "flickr")  # In the order of MODEL.DENSECAP.SOURCE_WEIGHTS.


@torch.no_grad()
def embed_boxes(cfg: CfgNode, photos: Photos) -> list[Tensor]:
    """Return, for each photo, the SigLIP embeddings (1 + R, C) of the photo and of its R boxes.

    The mean over all photos is subtracted from the first row, and the mean over all boxes from the
    others. The rows are scaled so that a dot product with a text's embedding is a logit. As a side
    effect, this fills the feature cache.
    """
    model, siglip = EverydayRCNN(cfg).to(cfg.MODEL.DEVICE), Siglip.from_config(cfg)
    model.use_feature_cache(Path(cfg.SOLVER.FEATURE_CACHE))
    embeddings = []
    for path, regions in tqdm(photos, "Embedding boxes", unit=" photos"):
        sample = Sample(cfg, to_picture(path))
        patches = model.propose([sample.input], with_proposals=False).features["patches"][0]
        boxes: Boxes = sample.to_model(np.vstack([[0, 0, np.inf, np.inf], regions.boxes]))
        embeddings.append(siglip.embed_regions(siglip.pool(patches, boxes.to(model.device))).cpu())
    photo = torch.stack([each[0] for each in embeddings]).mean(dim=0)
    box = torch.cat([each[1:] for each in embeddings]).mean(dim=0)
    return [LOGIT_SCALE * torch.cat([each[:1] - photo, each[1:] - box]) for each in embeddings]


def labelled(cfg: CfgNode, source: str, photos: Photos, labeller: Labeller) -> Labelled:
    for (path, regions), embeddings in zip(photos, embed_boxes(cfg, photos), strict=True):
        bgr = to_picture(path).bgr
        if source == "flickr":
            regions = labeller.extend(regions, embeddings)
        else:
            regions = labeller.label(bgr, regions, embeddings, merged=source == "ade20k")
        yield path, (bgr.shape[1], bgr.shape[0]), regions


def each_box_once(file: Path, pictures: Path, known: Photos) -> Marked:
    """Read the labels in `file` with one phrase for each box, and flag the human-labelled boxes.

    `known` has the human labels. They come first in each photo of `file`, where each box has two
    phrases. For Flickr `known` is empty: each box has one phrase, and people labelled them all.
    """
    counts = {Path(path).name: len(regions.phrases) for path, regions in known}
    index = open_index(find_source(file, pictures))
    for image, path in index.with_pictures():
        regions = index.regions(image)
        if known:
            regions = regions.select(np.arange(len(regions.phrases)) % 2 == 0)
        count = counts.get(Path(path).name, len(regions.phrases))
        by_people = [row < count for row in range(len(regions.phrases))]
        yield path, regions, by_people


def write_lines(file: Path, lines: list[str]) -> None:
    with atomic_write(file) as out:
        out.write("".join(f"{line}\n" for line in lines).encode())


def run(args: Namespace) -> None:
    cfg = model_zoo.get_config(args.model)
    override(cfg, args.opts)
    RECIPES[args.model](cfg, args.data, args.opts)


def train_general(cfg: CfgNode, data: Path, overrides: list[str]) -> None:
    folder = Path(cfg.OUTPUT_DIR, "data")
    everyday, flickr = (data / name for name in ("everyday", "flickr-regions"))
    coco, ade20k = (classed_photos(everyday, source) for source in ("coco", "ade20k"))
    classes = {name for _, regions in coco + ade20k for name in regions.phrases}
    lines = read_text(data / "vg-phrases.txt").splitlines()
    names = all_names(sorted(classes), lines)
    bank = phrases_by_name(lines, names)
    write_lines(folder / "names.txt", [name for name in names.names if name not in RENAMED])
    phrases = [renamed(phrase, names) for phrase in chain(*bank.values())]
    write_lines(folder / "phrases.txt", phrases)

    siglip, device = Siglip.from_config(cfg), torch.device(cfg.MODEL.DEVICE)
    kept = cfg.SOLVER.FEATURE_CACHE
    with FileLock(folder / "lock"):
        # Cache the embeddings under the lock, so that only one process computes them.
        siglip.embed_texts(phrases, device, kept)
    embed = cache(lambda text: siglip.embed_texts([text], device, kept)[0].cpu())
    labeller = Labeller(names, lines, usual_phrases(lines, bank, names), embed)
    teacher = Teacher(common_names(names, classes, lines), Path(kept), device)
    classed = {"coco": coco, "ade20k": ade20k}

    def photos_of(source: str) -> Photos:
        if source == "flickr":
            return flickr_photos(flickr, names)
        photos = tqdm(classed[source], "Finding more boxes", unit=" photos")
        return [(path, teacher.add_to(path, known)) for path, known in photos]

    # Under torchrun, odd ranks take the sources in reverse order, and each process skips the
    # sources that another has labelled.
    rank = int(os.getenv("RANK", "0"))
    files = {source: folder / source / "annotations.json" for source in SOURCES}
    pictures = {"coco": everyday, "ade20k": everyday, "flickr": flickr}
    order = SOURCES[::-1] if rank % 2 else SOURCES
    for source in order:
        with FileLock(folder / f"{source}.lock"):
            if not files[source].exists():
                logger.info("Labelling %s", source)
                write_dataset(files[source], labelled(cfg, source, photos_of(source), labeller))
        register_densecap_dataset(source, files[source], pictures[source])

    options = {
        "DATASETS.TRAIN": tuple(f"{source}_train" for source in SOURCES),
        "INPUT.DENSECAP.NAMES": folder / "names.txt",
        "INPUT.DENSECAP.PHRASES": folder / "phrases.txt",
    }
    pairs = [str(part) for pair in options.items() for part in pair]
    main(["train", "--config-file", "general_siglip", "--resume", *pairs, *overrides])
    cfg.MODEL.WEIGHTS = str(Path(cfg.OUTPUT_DIR, "model_final.pth"))
    model = cast(EverydayRCNN, load_for_inference(cfg))
    stamp = digest_of_file(Path(cfg.MODEL.WEIGHTS))
    encoded = {source: Path(kept, f"boxes-{stamp}", f"{source}.pt") for source in SOURCES}
    for source in order:
        with FileLock(folder / f"{source}.lock"):
            if not encoded[source].exists():
                photos = each_box_once(files[source], pictures[source], classed.get(source, []))
                with atomic_write(encoded[source]) as out:
                    torch.save(encode_boxes(cfg, model, photos), out)
    if rank == 0:
        refit(model.finder.namer, {s: torch.load(f) for s, f in encoded.items()})
        file = Path(cfg.OUTPUT_DIR, "general.pth")
        export_model(file, model.state_dict(), cfg, half=True)
        print(file)


RECIPES = {"general": train_general, "cocg": train_cocg}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="holds everyday/, flickr-regions/ and vg-phrases.txt"
    )
    parser.add_argument("--model", choices=RECIPES, default="general")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    parser.set_defaults(imports=[])
    execute(run, parser.parse_intermixed_args())
