#!/usr/bin/env python
"""Teach cocg's describer colours, actions and true links. This is the last stage of its recipe.

1. cocg finds each photo's regions. In some photos, `detailed` answers its questions about them.
2. A region's phrases are composed of those answers, and of what people wrote that it is doing.
3. The LSTMs learn those phrases, in an ordinary training run. Boxes and names stay as they are.

Run it again after an interrupt, and it resumes where it stopped. See docs/models.md.
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from cocg import train_wording
from detectron2.config import CfgNode
from lessons import Lessons
from photos import Labelled, write_dataset
from tqdm import tqdm

from densecap_d2 import model_zoo, register_densecap_dataset
from densecap_d2.architectures import load_for_inference
from densecap_d2.cli import execute
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.everyday import EverydayRCNN
from densecap_d2.everyday.describers.mentions import ObjectMentions
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import to_picture
from densecap_d2.io.files import digest_of_file, read_text, write_json
from densecap_d2.settings.reading import override
from densecap_d2.structures import Regions

# For each folder: how many photos the language model is asked about, which takes 4 s on one core
# with bfloat16, and how many more give only people's words, which takes a third of that.
PHOTOS = {"full-size": (400, 500), "flickr-regions": (0, 150)}
REGIONS, LEAST_SCORE = 14, 0.2  # More than are shown, since they add little to a photo's time.
TOPICS = ("colour", "action", "clothes", "link")
SCHEDULE = {"SOLVER.MAX_ITER": 600, "SOLVER.CHECKPOINT_PERIOD": 150, "SOLVER.BASE_LR": 0.0005}


class Photo(NamedTuple):
    path: str
    written: Regions  # What people wrote about it. A sentence has the whole photo as its box.
    is_asked: bool  # Whether the language model is asked about it.


def read_photos(folder: Path, lessons: Lessons) -> list[Photo]:
    """Return the training photos with the lowest ids, and then more that have an action."""
    index, file = open_index(find_source(folder)), folder / "sentences.json"
    sentences = json.loads(read_text(file)) if file.exists() else {}
    asked, more = PHOTOS[folder.name]
    photos: list[Photo] = []
    for image, path in sorted(index.with_pictures(), key=lambda pair: pair[0].id):
        if len(photos) == asked + more:
            break
        (boxes, phrases), five = index.regions(image), sentences.get(str(image.id), [])
        wholes = [[0, 0, image.width, image.height]] * len(five)
        written = Regions(torch.tensor([*boxes.tolist(), *wholes]).numpy(), [*phrases, *five])
        is_asked = len(photos) < asked
        if image.split == "train" and (is_asked or any(map(lessons.action_in, written.phrases))):
            photos.append(Photo(path, written, is_asked))
    return photos


class Observer:
    """Carries out step 1, and keeps each photo's result in the feature cache."""

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg = cfg.clone()
        cfg.MODEL.DENSECAP.DECODER.NAME = "LanguageModelDecoder"
        self.model = model = cast(EverydayRCNN, load_for_inference(cfg))
        assert model.rewording is not None
        self.rewording, model.rewording = model.rewording, None
        model.use_feature_cache(Path(cfg.SOLVER.FEATURE_CACHE))
        model.trunk.train()  # Its cache serves only in training.
        stamp = digest_of_file(Path(cfg.MODEL.WEIGHTS))
        self.folder = Path(cfg.SOLVER.FEATURE_CACHE, f"answers-{stamp}")

    def observe(self, photo: Photo) -> dict[str, Any]:
        """Return the photo's "size", its "regions", and the "objects" that they may mention."""
        file = self.folder / f"{digest_of_file(Path(photo.path))}-{photo.is_asked}.json"
        if not file.exists():
            write_json(file, self._observe(photo))
        return json.loads(file.read_text())

    @torch.no_grad()
    def _observe(self, photo: Photo) -> dict[str, Any]:
        model, describer = self.model, self.rewording.describer
        sample = Sample(self.cfg, to_picture(photo.path))
        inputs = model.propose([sample.input])
        options = replace(
            model.display.options(model.options), limit=REGIONS, score_thresh=LEAST_SCORE
        )
        (regions,) = model.predict(inputs, None, options)
        seen = self.rewording.seen(inputs, 0, regions, is_complete=True)
        subjects = describer.subjects(regions, seen)
        topics = TOPICS if photo.is_asked else ()
        asked = [
            {topic: own[topic] for topic in topics if topic in own}
            for own in map(describer.details.questions, subjects)
        ]
        questions = [question for own in asked for question in own.values()]
        answers = iter(describer.model.answer(seen.picture, questions, model.device))

        objects = model.encode(inputs, [sample.size], [regions.pred_boxes[:1]]).objects
        assert objects is not None
        mentions = cast(ObjectMentions, model.describer.mentions)
        sure = objects.names[objects.scores > mentions.threshold]
        return {
            "size": sample.picture.size,
            "objects": [
                describer.lexicon.names.names[name] for name in mentions.mentioned_as[sure]
            ],
            "regions": [
                {
                    "box": box,
                    "name": subject.name,
                    "link": subject.link,
                    "details": describer.keep({topic: next(answers) for topic in own}, subject),
                }
                for box, subject, own in zip(
                    sample.to_original(regions.pred_boxes.tensor).tolist(),
                    subjects,
                    asked,
                    strict=True,
                )
            ],
        }


def labelled(photos: list[Photo], observer: Observer, lessons: Lessons) -> Labelled:
    for photo in tqdm(photos, "Labelling", unit=" photos"):
        seen = observer.observe(photo)
        regions = lessons.phrases(seen["regions"], seen["objects"], photo.written, photo.is_asked)
        if regions.phrases:
            yield photo.path, seen["size"], regions


def teach_cocg(cfg: CfgNode, data: Path, start: Path, overrides: list[str]) -> None:
    """Write OUTPUT_DIR/cocg.pth, starting from the model file `start`."""
    cfg.MODEL.WEIGHTS = str(start)
    observer = Observer(cfg)
    lessons = Lessons(observer.model.describer.lexicon, cfg.MODEL.DENSECAP.LANGUAGE_MODEL.ACTORS)
    for source in PHOTOS:
        file = Path(cfg.OUTPUT_DIR, "data", source, "annotations.json")
        if not file.exists():
            write_dataset(file, labelled(read_photos(data / source, lessons), observer, lessons))
        register_densecap_dataset(source, file, data / source)
    del observer
    pairs = [str(part) for pair in SCHEDULE.items() for part in pair]
    train_wording(cfg, start, list(PHOTOS), [*pairs, *overrides])


def run(args: Namespace) -> None:
    cfg, overrides = model_zoo.get_config("cocg"), ["OUTPUT_DIR", "output/cocg_taught", *args.opts]
    override(cfg, overrides)
    teach_cocg(cfg, args.data, args.start, overrides)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="holds full-size/ and flickr-regions/")
    add("--start", type=Path, default="output/cocg_siglip/cocg.pth", help="the model to teach")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    parser.set_defaults(imports=[])
    execute(run, parser.parse_intermixed_args())
