"""A model's prediction for one picture as a function of tensors alone, which can be traced."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import nms
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from ..inference.runner import MIN_SIDE
from ..modeling import CaptioningRCNN
from ..structures import END

OUTPUTS = ("boxes", "scores", "tokens", "caption_scores")
# The model's parts, in the order in which `Graph` runs them.
PARTS = {
    "backbone": "backbone",
    "detector": "detector",
    "proposal generator": "proposal_generator",
    "region encoder": "encoder",
    "context source": "context",
    "decoder": "decoder",
}


class Graph(nn.Module):
    """Maps a uint8 RGB picture (H, W, 3) to the regions of `describe(keep_all=True)`.

    The outputs are boxes (R, 4) in the picture's pixels, scores (R,), tokens (R, T) and caption
    scores (R,).

    The model captions proposals in a loop that ends once it has enough regions. Such a loop
    cannot be traced, so this module captions all proposals, which gives the same result.
    """

    def __init__(self, model: CaptioningRCNN, cfg: CfgNode, until: str | None = None) -> None:
        """Wrap a model. If `until` is a key of `PARTS`, the graph returns that part's results.

        Such a shortened graph helps to find the part that cannot be traced.
        """
        super().__init__()
        self.model = model
        self.sides = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self.proposal_count = cfg.MODEL.RPN.POST_NMS_TOPK_TEST + model.detector.proposals
        self.stage = [*PARTS, None].index(until)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return next(islice(self._stages(image), self.stage, None))

    def _stages(self, image: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Yield the results of each of `PARTS`, and then the `OUTPUTS`."""
        model, options = self.model, self.model.options
        original = torch.stack([torch.as_tensor(side) for side in image.shape[:2]])
        size = _model_size(original, *self.sides)
        sides: Any = size.unbind()  # The height and width stay tensors, to be traced.
        pixels = image.permute(2, 0, 1)[None]
        pixels = F.interpolate(pixels, sides, mode="bilinear", antialias=True)[0].float()
        pixels = pixels if model.input_format == "RGB" else pixels.flip(0)
        inputs = model.propose([{"image": pixels}])
        features, (proposed,), objects = inputs.features, inputs.proposals, inputs.objects
        yield tuple(features[name][0].flatten(1).T for name in model.backbone.output_shape())
        yield tuple(boxes.tensor for boxes in objects or ())

        found = proposed.proposal_boxes.tensor
        yield (found,)

        # The model counts boxes in Python, which a trace makes constant. So pad to a fixed number.
        spare = torch.tensor([0.0, 0, 1, 1]).expand(self.proposal_count, 4)
        proposals = torch.cat([found, spare])[: self.proposal_count]
        encoded = model.encode(inputs, [sides], [Boxes(proposals)])
        scores = model.score(encoded)
        yield encoded.codes, scores[:, None]

        numbers = torch.arange(self.proposal_count)
        wanted = (numbers < found.shape[0]) & (scores > options.score_thresh)
        # Always decode at least two regions, which the traced decoder needs.
        rows = (wanted | (numbers < 2)).nonzero()[:, 0]
        regions = model.with_context(encoded, rows)
        yield (torch.cat([regions.code, regions.context], dim=1),)

        tokens, confidences, offsets = model.decoder.generate_tokens(regions, options)
        yield tokens, offsets

        if not options.move_empty:
            offsets = offsets * (tokens[:, :1] != END)
        corner = size.flip(0).repeat(2)
        boxes = model.box2box_transform.apply_deltas(offsets, proposals[rows])
        boxes, scores = boxes.clamp(min=0).minimum(corner.float()), scores[rows]
        keep = (wanted[rows] & Boxes(boxes).nonempty()).nonzero()[:, 0]
        keep = keep[nms(boxes[keep], scores[keep], options.nms_thresh)]
        keep = keep if options.limit < 0 else keep[: options.limit]
        boxes = boxes / corner * original.flip(0).repeat(2)
        yield boxes[keep], scores[keep], tokens[keep], confidences[keep]


def _model_size(size: Tensor, short: int, long: int) -> Tensor:
    """Compute the height and width that `Sample` resizes to, with the same rounding."""
    if short > 0:
        size = size.double()
        size = torch.where(
            size == size.min(), short, torch.full_like(size, short) / size.min() * size
        )
        size = size * (torch.full_like(size, long) / size.max()).clamp(max=1)
        size = (size + 0.5).long()
    return size.clamp(min=MIN_SIDE)
