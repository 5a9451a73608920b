"""What the shipped models know of each region, beyond the papers' fc7, code and context."""

from collections.abc import Callable, Sequence

from detectron2.layers import cat
from torch import Tensor


class Extras:
    """Named tensors, each with one row for each of R regions, as in Detectron2's `Instances`.

    A model has only the fields that its parts give, and the papers' models have none. C is the size
    of SigLIP's embeddings, and E that of the open-vocabulary detector's.
    """

    # From `HintedEncoder`.
    hint: Tensor  # (R, D): added to the caption LSTM's state on its way to the word classifier

    # From `SiglipEncoder`.
    pooled: Tensor  # (R, C): SigLIP's attention over the box, for `Siglip.embed_regions`
    picture: Tensor  # (R, C): SigLIP's embedding of the whole picture
    early: Tensor  # (R, C): the box's mean in an early layer, where patches are less mixed
    sides: Tensor  # (R, 2): the box's width and height, over the picture's mean side

    # From `GroundedEncoder`: weighted means over the detections that overlap the box.
    detected: Tensor  # (R, E): of their embeddings
    overlap: Tensor  # (R, 1): of their IoU with the box

    # From `GroundedROIHeads`.
    embedding: Tensor  # (R, C): SigLIP's embedding of the region
    name: Tensor  # (R,): the index of its name
    certainty: Tensor  # (R,): the probability of that name's kind
    score_logit: Tensor  # (R,): the logit that both the box and the name are right
    object_names: Tensor  # (R, K): the names of the context objects in its image
    object_scores: Tensor  # (R, K): their scores, which are 0 for padding
    object_hints: Tensor  # (R, K, D): their hints
    object_layouts: Tensor  # (R, K, LAYOUT): where each lies from the region

    # Added by a decoder while it writes captions.
    other_hint: Tensor  # (R, D): the hint of the object that the caption mentions
    costs: Tensor  # (R, tokens): taken off each token's log-probability

    # Kept for search.
    names: Tensor  # (R, N): the region's likeliest names
    chances: Tensor  # (R, N): their probabilities
    rivals: Tensor  # (R, 1): SigLIP's logit for the best of all names
    colours: Tensor  # (R, colours): the logit that the hint gives each colour word
    best_logit: Tensor  # (R,): the detector's logit for the best of all names
    offsets: Tensor  # (R, 4): how the box is moved

    def __init__(self, **fields: Tensor) -> None:
        vars(self).update(fields)

    def has(self, name: str) -> bool:
        return name in vars(self)

    def adding(self, **fields: Tensor) -> "Extras":
        """Return a copy with these fields added or replaced."""
        return Extras(**vars(self) | fields)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Extras":
        """Return a copy in which the function was applied to each field."""
        return Extras(**{name: function(values) for name, values in vars(self).items()})

    def __getitem__(self, rows: Tensor | slice | tuple) -> "Extras":
        return self.map(lambda values: values[rows])

    @staticmethod
    def cat(parts: Sequence["Extras"]) -> "Extras":
        """Join the rows of several that have the same fields."""
        return Extras(**{name: cat([vars(p)[name] for p in parts]) for name in vars(parts[0])})
