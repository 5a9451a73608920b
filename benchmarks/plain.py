"""Implements COCG's context encoder and decoder without optimisations.

This is the reference for the speed and the results of the package's own implementation.
"""

from typing import cast

import torch
from detectron2.layers import nms
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from densecap_d2.modeling import DenseCapROIHeads
from densecap_d2.modeling.decoders.lstm import LSTMDecoder
from densecap_d2.modeling.layers import linear
from densecap_d2.modeling.roi_heads.context import ObjectContext
from densecap_d2.modeling.roi_heads.head import Encoded
from densecap_d2.structures import END, Captions


def as_cell(lstm: nn.LSTM) -> nn.LSTMCell:
    cell = nn.LSTMCell(lstm.input_size, lstm.hidden_size, device=lstm.weight_ih_l0.device)
    cell.load_state_dict({key.removesuffix("_l0"): v for key, v in lstm.state_dict().items()})
    return cell


class PlainCOCG:
    """Decodes all of an image's regions at every step, until the last caption has ended."""

    def __init__(self, head: DenseCapROIHeads) -> None:
        self.head = head
        self.decoder = cast(LSTMDecoder, head.decoder)
        self.reader, self.caption, self.location = (
            as_cell(head.get_submodule(f"{name}.lstm"))
            for name in ("context.encoder", "decoder.lstms.caption", "decoder.lstms.location")
        )

    def predict(
        self, encoded: Encoded, size: tuple[int, int], proposals: Boxes, nms_thresh: float
    ) -> Instances:
        head = self.head
        tokens, offsets = self._decode(encoded.codes, self._context(encoded))
        boxes = Boxes(head.box2box_transform.apply_deltas(offsets, proposals.tensor))
        boxes.clip(size)
        captions = Captions(map(self.decoder.vocabulary.decode, tokens.tolist()))
        found = Instances(
            size, pred_boxes=boxes, scores=head.score(encoded), pred_captions=captions
        )
        return found[nms(boxes.tensor, found.scores, nms_thresh)]

    def _context(self, encoded: Encoded) -> Tensor:
        codes, state = encoded.codes, None
        for embedded in cast(ObjectContext, self.head.context).embed(encoded.scene)[0]:
            state = self.reader(torch.cat([embedded.expand_as(codes), codes], dim=1), state)
        assert state is not None  # The whole image is always the first object.
        return state[0]

    def _decode(self, codes: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        decoder = self.decoder
        inputs = torch.cat([codes, context], dim=1)
        caption, location = self.caption(inputs), self.location(inputs)
        token = torch.full((len(codes),), END, device=codes.device)
        ended = torch.zeros_like(token, dtype=torch.bool)
        tokens, last = [], location[0]
        for _ in range(self.head.options.max_tokens):
            inputs = torch.cat([decoder.embedding(token), context], dim=1)
            caption, location = self.caption(inputs, caption), self.location(inputs, location)
            token = linear(caption[0], decoder.classifier.weight, decoder.classifier.bias).argmax(
                dim=1
            )
            tokens.append(token)
            last = last.where(ended[:, None], location[0])
            ended |= token == END
            if ended.all():
                break
        return torch.stack(tokens, dim=1), decoder.locator.linear(last)
