"""The interface of finders, and the parts that all of them have."""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ...checkpoint.model_file import State
from ...errors import DenseCapError
from ...modeling.base import HeadInputs
from ...modeling.detectors import Detector
from ...modeling.roi_heads.encoder import build_encoder
from ...modeling.roi_heads.scene import Sizes
from ..networks.siglip import Siglip
from ..regions import Named, Objects
from .namer import Namer
from .pooling import Evidence, SiglipPooler


class Naming(NamedTuple):
    """The class names of R boxes, from a finder that needs them to score the boxes."""

    embedding: Tensor  # (R, C): SigLIP's embedding
    names: Tensor  # (R,)
    certainty: Tensor  # (R,): the total probability of the name's kind
    logits: Tensor  # (R,): the logit that both the box and the name are right


class Found(NamedTuple):
    """R scored boxes."""

    boxes: Tensor  # (R, 4)
    evidence: Evidence
    scores: Tensor  # (R,)
    freedom: Tensor  # (R, 1): the share of its predicted offsets by which a box may be moved
    naming: Naming | None = None
    hues: Tensor | None = None  # (R, colours): the result of `colour_shares`


class Findings(NamedTuple):
    """What a finder has found in a batch of images."""

    regions: Found
    scene_codes: Tensor  # The codes of all the images' context boxes, one row each.
    objects: Objects | None = None  # Those boxes for each image, if the finder names them.


class Finder(nn.Module):
    """Scores and names boxes, with the papers' region encoder and SigLIP's embeddings."""

    scorer: nn.Module
    namer: Namer
    detector: Detector

    def __init__(self, cfg: CfgNode, shapes: dict[str, ShapeSpec], siglip: Siglip) -> None:
        super().__init__()
        options = cfg.MODEL.DENSECAP
        self.encoder = build_encoder(cfg, shapes)
        self.pooler = SiglipPooler(siglip, cfg.MODEL.VIT.SHRINK)
        self.size_exponent = options.SIZE_EXPONENT
        self.detection_loss_weight = options.DETECTION_LOSS_WEIGHT
        self.learning = options.NAMING.TRAINING

    def forward(
        self, inputs: HeadInputs, sizes: Sizes, boxes: list[Boxes], scene_boxes: list[Boxes]
    ) -> Findings:
        """Encode and score each image's `boxes`, and encode its context's `scene_boxes`."""
        raise NotImplementedError

    def name(self, regions: Found) -> Named:
        """Name some of the boxes that were found, whose codes now have a context."""
        raise NotImplementedError

    def losses(self, regions: Found, proposals: list[Instances]) -> dict[str, Tensor]:
        """Compute the losses that all the sampled proposals have, such as "loss_detection"."""
        raise NotImplementedError

    def embeddings(self, regions: Found) -> Tensor:
        """Return SigLIP's embeddings (R, C) of the boxes."""
        if regions.naming is not None:
            return regions.naming.embedding
        return self.pooler.siglip.embed_regions(regions.evidence.appearance.pooled)

    def learn_names(self, regions: Found, texts: list[str]) -> tuple[Named, dict[str, Tensor]]:
        """Give foreground proposals the names in their true phrases, and compute "loss_name".

        This also updates the namer in place: it embeds new names, and calls `Namer.imprint`.
        """
        if not self.namer.lexicon.names:
            raise DenseCapError("The model has no vocabulary. Train it with DenseCapTrainer.")
        self.namer.embed_new_names()
        evidence, embeddings = regions.evidence, self.embeddings(regions)
        names = embeddings.new_tensor(self.namer.lexicon.subject_ids(texts), dtype=torch.long)
        self.namer.imprint(evidence, embeddings, names)
        logits = self.namer(evidence, embeddings)
        loss = F.cross_entropy(logits, names, ignore_index=-1, reduction="sum") / max(len(names), 1)
        named = self._named(regions, embeddings, names, torch.ones_like(regions.scores))
        return named, {"loss_name": self.learning.NAME_LOSS_WEIGHT * loss}

    def training_state(self) -> State:
        """Return any tensors besides the weights that a resumed run needs."""
        return {}

    def load_training_state(self, state: State) -> None:
        """Restore the result of `training_state`."""

    def _evidence(self, features: Any, boxes: list[Boxes]) -> Evidence:
        return Evidence(self.encoder(features, boxes), self.pooler(features, boxes))

    def _named(self, regions: Found, embeddings: Tensor, names: Tensor, certainty: Tensor) -> Named:
        codes, centred = regions.evidence.codes, self.namer.centred(embeddings)
        return Named(
            regions.boxes, codes, names, certainty, centred, regions.freedom, hues=regions.hues
        )
