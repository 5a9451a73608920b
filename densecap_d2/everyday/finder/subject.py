"""Names the main subject of a photo by what SigLIP sees in the whole of it."""

from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torchvision.ops import box_iou

from ...modeling.layers import add_table
from ..geometry import containment
from ..lexicon import Lexicon
from .base import Naming

_SAME_THING = 0.5  # A box that overlaps the subject's by more than this IoU shows the subject.
_PIECE = 0.7  # The least share of a piece of the subject that lies in the subject's box.
_LEAST_TRUST = 0.08  # A box that scores less shows nothing, though SigLIP names even a blank.
_DECISIVE = 1e4


class Subject(NamedTuple):
    """One image's main subject. Each tensor has one row."""

    box: Tensor  # (1, 4)
    name: Tensor  # (1,)
    chance: Tensor  # (1,): the probability that the name is right, or 0 if no box is to take it
    former_name: Tensor  # (1,): what the namer called the box


class SubjectNamer(nn.Module):
    """Gives the name that fits a whole photo best to the object that shows it best.

    The learned namer prefers the names of its training labels, and so calls a limousine "a truck".
    SigLIP knows the rarer name once it sees the whole photo, but not where the thing is.
    """

    is_person: Tensor  # (names,): people keep their names, or a woman would become "a cloak"
    is_group: Tensor  # (names,): a plural, such as "horses", is the name of no single object

    def __init__(self, options: CfgNode, lexicon: Lexicon) -> None:
        """`options` is the config's MODEL.DENSECAP.NAMING."""
        super().__init__()
        names = lexicon.names.ids
        self.threshold = options.SUBJECT_THRESH
        add_table(self, "is_person", [lexicon.kind_of(name) == "person" for name in names])
        singulars = [{name.removesuffix("s"), name.removesuffix("es")} - {name} for name in names]
        add_table(self, "is_group", [bool(forms & names.keys()) for forms in singulars])

    def find(
        self, picture: Tensor, boxes: Tensor, naming: Naming, by_siglip: Tensor, by_detector: Tensor
    ) -> Subject:
        """Choose one image's subject among its K context objects.

        Args:
            picture: (1, names), SigLIP's logits for the whole image.
            boxes, naming: the objects' boxes (K, 4), and the namer's result for them.
            by_siglip, by_detector: (K, names), each network's logits for the objects.
        """
        of_picture, name = picture.softmax(dim=1).max(dim=1)
        of_object = by_siglip.log_softmax(dim=1)[:, name][:, 0]
        trust = naming.logits.sigmoid()
        fit = of_object + by_detector[:, name][:, 0] + trust.log()
        fit = fit.masked_fill(self.is_person[naming.names] > 0, -_DECISIVE)
        # The detector's logits can favour a box around two hot dogs over a good box around one.
        is_found = (naming.names == name) & (trust > 0.5)
        best = torch.where(is_found, _DECISIVE * trust, fit).argmax()[None]
        is_one_thing = self.is_person[name] + self.is_group[name] == 0
        chance = (of_picture * of_object[best].exp()).sqrt() * is_one_thing
        chance = chance * (trust[best] > _LEAST_TRUST)
        return Subject(boxes[best], name, chance, naming.names[best])

    def rename(self, subject: Subject, boxes: Tensor, naming: Naming) -> Naming:
        """Give the subject's name to those of an image's R boxes that show it, or a piece of it.

        A piece is a box inside the subject's that has the name which the subject had. It then
        counts as a repeat. A renamed box scores at least the subject's chance times their IoU.
        """
        iou, inside = box_iou(boxes, subject.box)[:, 0], containment(boxes, subject.box)[0][:, 0]
        is_piece = (inside > _PIECE) & (naming.names == subject.former_name)
        is_likelier = subject.chance > naming.logits.sigmoid().clamp(max=self.threshold)
        renamed = ((iou > _SAME_THING) | is_piece) & is_likelier
        renamed = renamed & (self.is_person[naming.names] == 0)
        least = (subject.chance * iou).clamp(1e-3, 1 - 1e-3).logit()
        return naming._replace(
            names=torch.where(renamed, subject.name, naming.names),
            certainty=naming.certainty.maximum(subject.chance * renamed),
            logits=torch.where(renamed, naming.logits.maximum(least), naming.logits),
        )
