"""Optional per-region tensors that some models use besides fc7, the code and the context."""

from collections.abc import Callable, Sequence

from detectron2.layers import cat
from torch import Tensor


class Extras:
    """Named tensors, each with one row for each of R regions, as in Detectron2's `Instances`.

    Only the fields that a model's components set are present, and the papers' models set none. C is
    the size of SigLIP's embeddings, and E that of the open-vocabulary detector's. A "name" is a
    class label, stored as its index in the decoder's list of names.
    """

    # From `HintedEncoder`.
    hint: Tensor  # (R, D): added to the caption LSTM's output before the word classifier

    # From `SiglipEncoder`.
    pooled: Tensor  # (R, C): attention-pooled features, the input of `Siglip.embed_regions`
    picture: Tensor  # (R, C): SigLIP's embedding of the whole picture
    early: Tensor  # (R, C): the batch-normalised mean of the box's patches in an early layer
    sides: Tensor  # (R, 2): the box's width and height, divided by sqrt(picture area)

    # From `GroundedEncoder`. The means favour confident detections that overlap the box.
    detected: Tensor  # (R, E): the weighted mean of the detections' embeddings
    overlap: Tensor  # (R, 1): the weighted mean of the detections' IoUs with the box

    # From `GroundedROIHeads`.
    embedding: Tensor  # (R, C): SigLIP's embedding of the region
    name: Tensor  # (R,): the region's predicted name
    certainty: Tensor  # (R,): the total probability of that name's group in DECODER.KINDS
    score_logit: Tensor  # (R,): the logit that both the box and the name are right
    object_names: Tensor  # (R, K): the names of the context objects in the region's image
    object_scores: Tensor  # (R, K): the objects' scores, which are 0 for padding
    object_hints: Tensor  # (R, K, D): the objects' `hint` vectors
    object_layouts: Tensor  # (R, K, LAYOUT): each object's position relative to the region

    # Added by a decoder while it writes captions.
    other_hint: Tensor  # (R, D): the `hint` of the object that the caption mentions
    costs: Tensor  # (R, tokens): subtracted from each token's log-probability

    # Cached for search by phrase. M is SEARCH.NAMES_KEPT.
    names: Tensor  # (R, M): the region's most probable names
    chances: Tensor  # (R, M): those names' probabilities; `GroundedRetriever` rescales them
    rivals: Tensor  # (R, 1): the log-sum-exp of SigLIP's logits over all names
    colours: Tensor  # (R, colours): the logit that the hint gives each colour word
    best_logit: Tensor  # (R,): the detector's highest logit for any name
    offsets: Tensor  # (R, 4): the predicted box regression deltas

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
        """Concatenate the rows of several `Extras`, which must have the same fields."""
        return Extras(**{name: cat([vars(p)[name] for p in parts]) for name in vars(parts[0])})
