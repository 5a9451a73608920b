"""Model-labelled boxes for cocg: the stuff, parts, clothes and scenes that people did not label.

A detection becomes a label if OWL-ViT is sure of its name and SigLIP agrees. Among near synonyms,
the name that real phrases use most wins.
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

from densecap_d2.modeling.decoders import RegionCodes
from densecap_d2.modeling.decoders.grounded.decoder import GroundedDecoder
from densecap_d2.structures import Regions

# They say too little, or OWL-ViT sees them everywhere.
_VAGUE = """
    animal base clothes cloth container couple family fur furniture jean line outfit pattern photo
    reflection room shadow stripe utensil vehicle whiskers
""".split()  # noqa: SIM905
_ALWAYS_PLURAL = ("glasses", "shorts", "skis", "steps")
SCENE_NAMES = (*SCENES["on"], *SCENES["in"], "forest", "garden", "market", "restaurant", "stadium")
_WHOLE_PICTURE = 0.8  # A box with this share of the picture is no thing in it, but a scene.
_MOST_BOXES = 14
# In OWL-ViT's logits: the least, and the least above the mean of a photo's best detections.
_SURE, _SURE_IN_PHOTO = -3.3, -0.3
_STUFF_BONUS = 1.5  # Times the root of a box's area, since OWL-ViT is less sure of large stuff.
_COMMON_BONUS = 0.3  # Times the log of how often phrases use a name, since it scores those low too.
_SIGLIP_RANK = 60  # SigLIP agrees if a name is among its best so many, for the box or the photo.
_SCENE_RANK = 12


class ThingLabeller:
    def __init__(self, decoder: GroundedDecoder, lines: list[str]) -> None:
        """`lines` are real phrases, which tell how common each name is."""
        self.decoder, names = decoder, decoder.names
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
        regions: RegionCodes,
        boxes: Tensor,
        usual_logit: float,
        known: Regions,
        complete: Collection[str],
    ) -> tuple[list[int], list[str]]:
        """Choose the boxes of a photo that are things, and name them.

        Args:
            regions, boxes: the whole photo and then the detector's boxes, encoded and as (R, 4).
            usual_logit: the mean logit of the photo's best detections.
            known: the boxes that people labelled.
            complete: the kinds of which people labelled every one.

        Returns:
            The rows that were chosen, and their names.
        """
        namer, extras = self.decoder.namer, regions.extras
        area = extras.sides.prod(dim=1)
        evidence, by_siglip = namer.evidence(regions), namer.zero_shot(extras.embedding)
        # A large box holds other things too, and SigLIP would name those.
        fit = evidence + 0.3 * self.commonness + 0.25 * (1 - area.sqrt()[:, None]) * by_siglip
        names = fit.masked_fill(self.is_unused, -torch.inf).argmax(dim=1)

        rank = by_siglip.argsort(dim=1, descending=True).argsort(dim=1)
        agreed = rank.minimum(2 * rank[0]).gather(1, names[:, None])[:, 0] < _SIGLIP_RANK
        logits = evidence.gather(1, names[:, None])[:, 0] + _STUFF_BONUS * area.sqrt()
        logits += _COMMON_BONUS * (self.commonness[names] - 3.5)
        sure = logits + agreed > max(_SURE, usual_logit + _SURE_IN_PHOTO) + 1
        labelled = self._mark(complete)[self.decoder.kind_of_name[names]]
        overlaps = box_iou(boxes, torch.from_numpy(np.vstack([known.boxes, [0, 0, 0, 0]])).float())
        elsewhere = overlaps.amax(dim=1) < 0.6

        rows = (sure & elsewhere & ~labelled & (area < _WHOLE_PICTURE)).nonzero()[:, 0]
        rows = rows[batched_nms(boxes[rows], logits[rows], names[rows], 0.3)]
        rows = rows[nms(boxes[rows], logits[rows], 0.6)][:_MOST_BOXES].tolist()

        scene = (by_siglip[0] + evidence[0]).masked_fill(~self.is_scene, -torch.inf).argmax()
        if rank[0, scene] < _SCENE_RANK and overlaps[0].max() < 0.45:
            rows, names[0] = [0, *rows], scene
        return rows, [self.decoder.names.names[name] for name in names[rows].tolist()]

    def _mark(self, chosen: Collection[str]) -> Tensor:
        return torch.tensor([name in chosen for name in self.decoder.names.names])
