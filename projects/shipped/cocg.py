"""Train the shipped `cocg` model from the `general` one, keeping its backbone, RPN and encoder.

1. OWL-ViT adds boxes for the stuff, parts and clothes that the datasets' people did not label.
2. The namer (the classifier of regions) and the scorer are trained on both kinds of labels.
3. Each box gets training phrases that mention only objects which that scorer is confident of.
4. The caption, location and context LSTMs learn those phrases, in an ordinary training run.

teach_cocg.py goes on from the result.
"""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from detectron2.config import CfgNode
from grounding import EncodedPhoto, Example, encode_photo, encode_photos, fit_namer, fit_scorer
from labels import Labeller
from photos import Labelled, Photos, classed_photos, flickr_photos, write_dataset
from things import SCENE_NAMES, ThingLabeller
from torch import Tensor
from tqdm import tqdm
from words import RENAMED, phrases_by_name, split, usual_phrases

from densecap_d2 import register_densecap_dataset
from densecap_d2.architectures import load_for_inference
from densecap_d2.checkpoint.model_file import export_model, save_model
from densecap_d2.checkpoint.warm_start import initialise
from densecap_d2.cli import main
from densecap_d2.everyday import EverydayRCNN
from densecap_d2.everyday.describers.mentions import ObjectMentions
from densecap_d2.everyday.finder.grounded import GroundedFinder
from densecap_d2.everyday.networks.siglip import LOGIT_SCALE
from densecap_d2.inference.sources import Picture, to_picture
from densecap_d2.io.files import read_text
from densecap_d2.structures import Corpus, Regions

# How many photos of each source it takes. Each takes over a second on two cores with AVX2.
PHOTOS = {"coco": 750, "ade20k": 200, "flickr": 200}
FOLDERS = {"coco": "everyday", "ade20k": "everyday", "flickr": "flickr-regions"}
BLANK_PICTURES = 24
ODD_COLOUR = 0.08
# Phrases give these names no colour, because their boxes mostly show other objects, glare or shade.
PLACES_WITHOUT_COLOUR = (
    "curb",
    "fence",
    "ground",
    "net",
    "railing",
    "sidewalk",
    "train tracks",
    "window",
)
# The config overrides for step 4. It trains only the LSTMs and the layers around them, so it needs
# no background proposals.
WORDING = {
    "SOLVER.FROZEN_MODULES": [
        "backbone",
        "proposal_generator",
        *(f"finder.encoder.{part}" for part in ("fc6", "fc7", "fc8", "norm")),
        *(f"finder.{part}" for part in ("pooler", "scorer", "namer")),
    ],
    "MODEL.DENSECAP.DETECTION_LOSS_WEIGHT": 0.0,
    "MODEL.DENSECAP.DROPOUT": 0.0,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 24,
    "MODEL.ROI_HEADS.POSITIVE_FRACTION": 1.0,
    "MODEL.ROI_HEADS.IOU_THRESHOLDS": [0.6],
    "INPUT.DENSECAP.VOCABULARY_SIZE": 1,  # Add no words to the general model's.
}


def train_cocg(cfg: CfgNode, data: Path, overrides: list[str], general: str = "general") -> None:
    """Write OUTPUT_DIR/cocg.pth, starting from the model `general`."""
    folder = Path(cfg.OUTPUT_DIR, "data")
    start, files = folder / "named.pth", {s: folder / s / "annotations.json" for s in PHOTOS}
    if not start.exists():
        model = new_model(cfg, general)
        lines = read_text(data / "vg-phrases.txt").splitlines()
        photos = read_photos(data, model)
        encoded = {
            source: encode_photos(cfg, model, general, each) for source, each in photos.items()
        }
        blanks = [encode_photo(cfg, model, p, np.zeros((0, 4))) for p in blank_pictures()]
        labelling = Labelling(cfg, model.cpu(), lines, photos, encoded)
        labelling.fit(blanks)
        for source, file in files.items():
            write_dataset(file, labelling.phrases(source))
        save_model(start, model.state_dict(), cfg)

    for source, file in files.items():
        register_densecap_dataset(source, file, data / FOLDERS[source])
    train_wording(cfg, start, list(PHOTOS), overrides)


def train_wording(cfg: CfgNode, start: Path, datasets: list[str], overrides: list[str]) -> None:
    """Train the describer of the model `start` on these datasets, and write OUTPUT_DIR/cocg.pth."""
    options = WORDING | {"MODEL.WEIGHTS": start, "DATASETS.TRAIN": [f"{d}_train" for d in datasets]}
    pairs = [str(part) for pair in options.items() for part in pair]
    main(["train", "--config-file", "cocg_siglip", "--resume", *pairs, *overrides])

    cfg.MODEL.WEIGHTS = str(Path(cfg.OUTPUT_DIR, "model_final.pth"))
    export_model(
        file := Path(cfg.OUTPUT_DIR, "cocg.pth"),
        load_for_inference(cfg).state_dict(),
        cfg,
        half=True,
    )
    print(file)


def new_model(cfg: CfgNode, general: str) -> EverydayRCNN:
    """Build the model from the general model, ready to encode photos through the cache."""
    cfg = cfg.clone()
    cfg.MODEL.WEIGHTS = general
    torch.manual_seed(0)
    model = EverydayRCNN(cfg, vocabulary=EverydayRCNN.learn_vocabulary(cfg, Corpus()))
    initialise(cfg, model.to(cfg.MODEL.DEVICE).eval())
    model.finder.namer.embed_new_names()
    model.use_feature_cache(Path(cfg.SOLVER.FEATURE_CACHE))
    model.trunk.train()  # Its cache serves only in training.
    return model


def read_photos(data: Path, model: EverydayRCNN) -> dict[str, Photos]:
    """Return, for each source, the `PHOTOS[source]` photos with the lowest ids."""
    photos = {source: classed_photos(data / "everyday", source) for source in ("coco", "ade20k")}
    photos["flickr"] = flickr_photos(data / "flickr-regions", model.describer.lexicon.names)
    return {
        source: sorted(photos[source], key=lambda photo: int(Path(photo[0]).stem))[:count]
        for source, count in PHOTOS.items()
    }


def blank_pictures() -> list[Picture]:
    """Make pictures of nothing: of one colour or a gradient, and some with noise."""
    random, pictures = np.random.default_rng(0), []
    for number in range(BLANK_PICTURES):
        top, bottom = random.integers(256, size=(2, 3)) if number >= 6 else [[51 * number] * 3] * 2
        column = np.linspace(top, bottom if number % 3 == 0 else top, random.integers(140, 300))
        noise = random.normal(0, random.choice([0, 0, 3, 60]), (len(column), 256, 3))
        pictures.append(Picture((column[:, None] + noise).clip(0, 255).astype(np.uint8)))
    return pictures


class Labelling:
    """Carries out steps 1 to 3 of the recipe.

    The constructor labels each photo's boxes with class names, `fit` trains the namer and the
    scorer on them, and `phrases` then writes the training phrases for those boxes.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: EverydayRCNN,
        lines: list[str],
        photos: dict[str, Photos],
        encoded: dict[str, list[EncodedPhoto]],
    ) -> None:
        self.cfg, self.photos, self.lexicon = cfg, photos, model.describer.lexicon
        self.finder = cast(GroundedFinder, model.finder)
        self.mentions = cast(ObjectMentions, model.describer.mentions)
        self.things, names = ThingLabeller(self.finder.namer, lines), self.lexicon.names
        usual = usual_phrases(lines, phrases_by_name(lines, names), names)
        colourless = [*PLACES_WITHOUT_COLOUR, *SCENE_NAMES]
        self.labeller = Labeller(names, lines, usual, self._embed, ODD_COLOUR, colourless)
        labelled = [p.columns["embedding"][p.proposals :].float() for p in encoded["coco"]]
        self.usual_box = torch.cat(labelled).mean(dim=0)

        classes = {
            source: {self._kind(name) for _, known in photos[source] for name in known.phrases}
            for source in ("coco", "ade20k")
        }
        name: dict[str, Callable[[EncodedPhoto, Regions], Example]] = {
            "coco": partial(self._with_things, complete=classes["coco"], unlabelled=()),
            # ADE20K merges objects that touch into one box, so the scorer does not learn COCO's
            # classes from its photos.
            "ade20k": partial(
                self._with_things, complete=classes["ade20k"], unlabelled=classes["coco"]
            ),
            "flickr": self._with_subjects,
        }
        self.examples = {
            source: [
                name[source](photo, known)
                for photo, (_, known) in zip(each, photos[source], strict=True)
            ]
            for source, each in encoded.items()
        }

    def fit(self, blanks: list[EncodedPhoto]) -> None:
        examples = [example for each in self.examples.values() for example in each]
        fit_namer(self.finder, examples, blanks, self.things.commonness)
        nothing = Regions(np.zeros((0, 4)), [])
        fit_scorer(self.finder, examples + [Example(photo, nothing, 0, ()) for photo in blanks])

    @torch.no_grad()
    def phrases(self, source: str) -> Labelled:
        pairs = zip(self.photos[source], self.examples[source], strict=True)
        for (path, known), example in tqdm(list(pairs), f"Wording {source}", unit=" photos"):
            bgr, objects = to_picture(path).bgr, self._sure_objects(example.photo)
            if source == "flickr":
                regions = self.labeller.mend_among(bgr, known, objects)
            else:
                embeddings = self._embeddings(example.photo, example.things)
                regions = self.labeller.label_among(bgr, example.things, embeddings, objects)
            yield path, (bgr.shape[1], bgr.shape[0]), regions

    def _with_things(
        self, photo: EncodedPhoto, known: Regions, complete: set[str], unlabelled: Collection[str]
    ) -> Example:
        detections = slice(1 + self.cfg.MODEL.DENSECAP.DETECTOR.PROPOSALS)
        usual_logit = photo.detections["logits"][:20].mean().item()
        boxes = photo.boxes[detections]
        rows, names = self.things.find(
            *photo.regions(detections), boxes, usual_logit, known, complete
        )
        things = Regions(np.vstack([known.boxes, boxes[rows].numpy()]), known.phrases + names)
        pixels = photo.boxes[0, 2:].prod().item()
        things = self.labeller.refine(things, self._embeddings(photo, things), pixels, merged=False)
        return Example(photo, things, len(known.phrases), unlabelled)

    def _with_subjects(self, photo: EncodedPhoto, known: Regions) -> Example:
        """Label each box with the class name that is its phrase's subject.

        A phrase with several names may have a box around several objects, so it is left out, unless
        its subject is a person.
        """
        names = self.lexicon.names
        words = [split(phrase) for phrase in known.phrases]
        subjects = Regions(known.boxes, [" ".join(w[names.subject(w)]) for w in words])
        is_person = [self._kind(name) == "person" for name in subjects.phrases]
        is_single = [len(names.mentions(w)) == 1 for w in words]
        things = subjects.select(np.array(is_single, bool) | np.array(is_person, bool))
        return Example(photo, things, len(things.phrases), None)

    def _sure_objects(self, photo: EncodedPhoto) -> Regions:
        """Return the context objects that a caption may mention, as the model names them."""
        count = self.cfg.MODEL.DENSECAP.CONTEXT.NUM_OBJECTS
        regions, names, cues = photo.name(self.finder, count)
        looks = regions.codes.fc7, regions.detected.embedding
        scores = self.finder.scorer(*looks, cues, self.finder.namer.score_bias[names]).sigmoid()
        said = [self.lexicon.names.names[name] for name in self.mentions.mentioned_as[names]]
        objects = Regions(photo.boxes[:count].double().numpy(), said)
        return objects.select((scores > self.mentions.threshold).numpy())

    def _embeddings(self, photo: EncodedPhoto, things: Regions) -> Tensor:
        """Return the SigLIP embeddings (1 + R, C) of the whole photo and of the R `things`.

        Each thing takes the embedding of the nearest encoded box. The mean embedding of COCO's
        labelled boxes is subtracted, and the result is multiplied by SigLIP's logit scale.
        """
        distances = torch.cdist(torch.from_numpy(things.boxes).float(), photo.boxes)
        rows = [0, *distances.argmin(dim=1).tolist()]
        return LOGIT_SCALE * (photo.columns["embedding"][rows].float() - self.usual_box)

    def _embed(self, text: str) -> Tensor:
        if (name := self.lexicon.names.ids.get(text.removeprefix("a "))) is not None:
            return self.finder.namer.vectors[name]
        cache = self.cfg.SOLVER.FEATURE_CACHE
        return self.finder.namer.siglip.embed_texts([text], torch.device("cpu"), cache)[0]

    def _kind(self, name: str) -> str:
        return self.lexicon.kind_of(self.lexicon.subject_of(RENAMED.get(name, name)))
