"""Adds model-labelled boxes for cocg: stuff, parts, clothes and scenes that people did not label.

A detection becomes a label if OWL-ViT's logit for its name passes a threshold, which is lower when
SigLIP agrees. Among near synonyms, the name that people use most in phrases is favoured.
"""

from collections import Counter
from collections.abc import Collection

import numpy as np
import torch
from detectron2.layers import batched_nms, nms
from relations import SCENES
from torch import Tensor
from torchvision.ops import box_iou
from words import PEOPLE, RENAMED, plural, split

from densecap_d2.everyday.finder.grounded_namer import GroundedNamer
from densecap_d2.everyday.finder.pooling import Evidence
from densecap_d2.structures import Regions

# These names are never used: they are too vague, or OWL-ViT detects them everywhere.
_VAGUE = """
    animal base clothes cloth container couple family fur furniture jean line outfit pattern photo
    reflection room shadow stripe utensil vehicle whiskers
""".split()  # noqa: SIM905
_ALWAYS_PLURAL = ("glasses", "shorts", "skis", "steps")
SCENE_NAMES = (*SCENES["on"], *SCENES["in"], "forest", "garden", "market", "restaurant", "stadium")
_WHOLE_PICTURE = 0.8  # A box that covers this fraction of the picture is a scene, not an object.
_MOST_BOXES = 14
# A detection's logit must exceed _SURE, and also the mean logit of the photo's best detections plus
# _SURE_IN_PHOTO. Both thresholds are 1 higher if SigLIP does not agree with the name.
_SURE, _SURE_IN_PHOTO = -3.3, -0.3
# The logit gains this multiple of the square root of the box's fraction of the picture, since
# OWL-ViT scores large areas of stuff low.
_STUFF_BONUS = 1.5
# The logit gains this multiple of the name's log-frequency in phrases, since OWL-ViT scores common
# names low.
_COMMON_BONUS = 0.3
# SigLIP agrees with a name that is among its top _SIGLIP_RANK for the box, or among half as many
# for the whole photo.
_SIGLIP_RANK = 60
_SCENE_RANK = 12


class ThingLabeller:
    def __init__(self, namer: GroundedNamer, lines: list[str]) -> None:
        """Count how often each name occurs in `lines`, which are human-written phrases."""
        self.namer, names = namer, namer.lexicon.names
        counts = Counter(
            RENAMED.get(name := " ".join(words[m]), name)
            for words in map(split, lines)
            for m in names.mentions(words)
        )
        self.commonness = torch.tensor([counts[name] + 1.0 for name in names.names]).log()
        plurals = set(map(plural, names.names)).difference(_ALWAYS_PLURAL)
        groups = {"men", "women", "people", "children", "crowd", "cattle", "feet", "shelves"}
        self.is_unused = self._mark({*_VAGUE, *RENAMED, *plurals, *groups, *PEOPLE - {"person"}})
        self.is_scene = self._mark(SCENE_NAMES)

    def find(
        self,
        regions: Evidence,
        embeddings: Tensor,
        boxes: Tensor,
        usual_logit: float,
        known: Regions,
        complete: Collection[str],
    ) -> tuple[list[int], list[str]]:
        """Choose which of a photo's detections become labels, and give each a class name.

        Args:
            regions: the R encoded boxes: the whole photo, followed by the detections.
            embeddings: (R, C), their SigLIP embeddings.
            boxes: (R, 4), the coordinates of the same boxes.
            usual_logit: the mean logit of the photo's best detections.
            known: the boxes that people labelled.
            complete: the kinds that people labelled exhaustively, which get no new boxes.

        Returns:
            The indices of the chosen boxes, and their names. Index 0 is chosen if the whole photo
            is recognised as a scene, such as "kitchen".
        """
        namer, area = self.namer, regions.appearance.sides.prod(dim=1)
        evidence, by_siglip = namer.detector_logits(regions), namer.zero_shot(embeddings)
        # SigLIP weighs less for a large box, where it might name another object inside the box.
        fit = evidence + 0.3 * self.commonness + 0.25 * (1 - area.sqrt()[:, None]) * by_siglip
        names = fit.masked_fill(self.is_unused, -torch.inf).argmax(dim=1)

        rank = by_siglip.argsort(dim=1, descending=True).argsort(dim=1)
        agreed = rank.minimum(2 * rank[0]).gather(1, names[:, None])[:, 0] < _SIGLIP_RANK
        logits = evidence.gather(1, names[:, None])[:, 0] + _STUFF_BONUS * area.sqrt()
        logits += _COMMON_BONUS * (self.commonness[names] - 3.5)
        sure = logits + agreed > max(_SURE, usual_logit + _SURE_IN_PHOTO) + 1
        labelled = self._mark(complete)[namer.kind_of_name[names]]
        overlaps = box_iou(boxes, torch.from_numpy(np.vstack([known.boxes, [0, 0, 0, 0]])).float())
        elsewhere = overlaps.amax(dim=1) < 0.6

        rows = (sure & elsewhere & ~labelled & (area < _WHOLE_PICTURE)).nonzero()[:, 0]
        rows = rows[batched_nms(boxes[rows], logits[rows], names[rows], 0.3)]
        rows = rows[nms(boxes[rows], logits[rows], 0.6)][:_MOST_BOXES].tolist()

        scene = (by_siglip[0] + evidence[0]).masked_fill(~self.is_scene, -torch.inf).argmax()
        if rank[0, scene] < _SCENE_RANK and overlaps[0].max() < 0.45:
            rows, names[0] = [0, *rows], scene
        return rows, [self.namer.lexicon.names.names[name] for name in names[rows].tolist()]

    def _mark(self, chosen: Collection[str]) -> Tensor:
        return torch.tensor([name in chosen for name in self.namer.lexicon.names.names])
