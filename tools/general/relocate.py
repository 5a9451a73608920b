"""The last stage of cocg: its location LSTM alone learns to move boxes as the general model does.

True boxes are a noisy lesson, for which cocg's share of the photos is too small. The general model
has learned from all of them, and has an answer for every proposal.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import torch
from detectron2.config import CfgNode
from torch.nn import functional as F
from tqdm import tqdm

from densecap_d2 import model_zoo
from densecap_d2.data.index import open_index
from densecap_d2.data.objects import NO_OBJECTS, objects_file, read_objects
from densecap_d2.data.source import find_source
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.modeling.backbones.feature_cache import FeatureCache
from densecap_d2.modeling.decoders import RegionCodes
from densecap_d2.modeling.decoders.lstm.cell import GuidedLSTM
from densecap_d2.modeling.extras.naming import NamingDecoder
from densecap_d2.structures import Regions

PROPOSALS = 32  # Of a photo's best.
STEPS, BATCH, RATE = 3000, 96, 0.002


def with_objects(file: Path, pictures: Path) -> Iterator[tuple[str, Regions]]:
    """The photos of a labelled file, each with the objects that training has detected."""
    index = open_index(find_source(file, pictures))
    objects = read_objects(objects_file(index.source.root))
    return ((path, objects.get(image.id, NO_OBJECTS)) for image, path in index.with_pictures())


@torch.no_grad()
def caption_proposals(
    cfg: CfgNode, model: DenseCapRCNN, photos: Iterable[tuple[str, Regions]]
) -> tuple[RegionCodes, list[str]]:
    """The best proposals of all photos, and the model's captions for them."""
    head, trunk = model.roi_heads, model.trunk
    cache = FeatureCache(trunk, Path(cfg.SOLVER.FEATURE_CACHE), trunk.size_divisibility)
    trunk.train().forward = cache  # It serves only in training.
    parts, captions = [], []
    for path, objects in tqdm(photos, "Captioning proposals", unit=" photos"):
        inputs = [Sample(cfg, to_picture(path), objects=objects).input]
        images = model.preprocess_image(inputs)
        features = model.backbone(images.tensor)
        (proposals,), _ = model.proposal_generator(images, features)
        boxes = [proposals.proposal_boxes]
        encoded = head.encode(features, images.image_sizes, boxes, model.context_objects(inputs))
        regions = head.with_context(encoded, head.score(encoded).argsort()[-PROPOSALS:])
        regions.extras["embedding"] = head.decoder.siglip.embed_regions(
            regions.extras.pop("pooled")
        )
        parts.append(regions)
        captions += head.decoder.generate(regions, head.options)[0]
    fc7, code, context, extras = zip(*parts, strict=True)
    joined = {name: torch.cat([each[name] for each in extras]) for name in extras[0]}
    return RegionCodes(torch.cat(fc7), torch.cat(code), torch.cat(context), joined), captions


def relocate(decoder: NamingDecoder, regions: RegionCodes, captions: list[str]) -> None:
    general = model_zoo.get("general", trained=True, device=str(regions.fc7.device))
    with torch.no_grad():  # The two models have one encoder.
        offsets = general.roi_heads.decoder.offsets_before_words(regions.fc7)
    lstm = cast(GuidedLSTM, decoder.lstms["location"])
    lstm.open_forget_gates()  # It must keep the region in mind until the last word.
    parameters = [p for p in (*lstm.parameters(), *decoder.locator.parameters()) if p.requires_grad]
    decoder.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_()

    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(parameters, RATE, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, STEPS, pct_start=0.05)
    lstm.train()  # Or cuDNN gives no gradients.
    for rows in tqdm(torch.randint(len(captions), (STEPS, BATCH)), "Relocating", unit=" steps"):
        found = decoder.offsets_for(regions.select(rows), [captions[row] for row in rows])
        optimizer.zero_grad()
        F.smooth_l1_loss(found, offsets[rows], beta=0.1).backward()
        optimizer.step()
        schedule.step()
    lstm.eval()
