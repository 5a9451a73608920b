"""Visualising how a box moves with each word, and how much each context object is used."""

from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image

from ..errors import DenseCapError
from ..modeling import CaptioningRCNN
from ..modeling.roi_heads.context import ObjectLSTMContext
from .runner import Sample, encode


@dataclass(eq=False)
class Explanation:
    """How one box got its caption and its final place. Boxes are x1, y1, x2, y2 in pixels."""

    box: np.ndarray  # (4,): the box that the caller gave
    words: list[str]
    steps: np.ndarray  # (words + 1, 4): the predicted box after the start token and each word
    objects: np.ndarray  # (K, 4): the context boxes in reading order, the image or tile first
    gates: np.ndarray | None  # (K,): the context LSTM's mean input gate for each object, or None
    image: np.ndarray = field(repr=False)  # BGR
    size: tuple[int, int] | None = None  # The picture's width and height, which the boxes are in.

    def draw_steps(self) -> Image.Image:
        """Draw the box after each word, later ones brighter (JIVC, Figure 10)."""
        labels = ["given", "start", *(f"{i} {word}" for i, word in enumerate(self.words, 1))]
        colours = ["white", *_ramp(np.linspace(0, 1, len(self.steps)))]
        return self._draw(np.vstack([self.box, self.steps]), labels, colours)

    def draw_gates(self) -> Image.Image:
        """Draw the context objects, brighter for a higher input gate (COCG, Figure 8)."""
        if self.gates is None:
            raise DenseCapError(
                "Only a model with ObjectLSTMContext, such as COCG, has input gates."
            )
        names = ["image", *(f"object {i}" for i in range(1, len(self.gates)))]
        labels = [f"{name}: {gate:.3f}" for name, gate in zip(names, self.gates, strict=True)]
        colours = _ramp((self.gates - self.gates.min()) / (np.ptp(self.gates) or 1))
        boxes = np.vstack([self.box, self.objects])
        return self._draw(boxes, [" ".join(self.words), *labels], ["white", *colours])

    def _draw(self, boxes: np.ndarray, labels: list[str], colours: list) -> Image.Image:
        from ..visualization.drawing import draw  # Matplotlib takes most of a second to import.

        return draw(self.image, boxes, labels, colours, self.size)


@torch.no_grad()
def explain(model: CaptioningRCNN, sample: Sample) -> Explanation:
    if sample.boxes is None or len(sample.boxes) != 1:
        raise DenseCapError("An explanation is of one box. Give it as [x1, y1, x2, y2].")
    with model.precision():
        return _explain(model, sample, sample.boxes[0])


def _explain(model: CaptioningRCNN, sample: Sample, given: np.ndarray) -> Explanation:
    box, encoded = encode(model, sample)
    words, offsets = model.decoder.trace(model.with_context(encoded), model.options)
    steps = model.box2box_transform.apply_deltas(offsets, box.tensor.expand(len(offsets), 4))

    # In a long picture, the context is that of the box's tile.
    objects = sample.to_original(encoded.scene_boxes[int(encoded.image_index[0])].tensor)
    gates = None
    if isinstance(model.context, ObjectLSTMContext):
        states = model.context.read(encoded.codes, encoded.image_index, encoded.scene)
        gates = np.array([state.input_gate.mean().item() for state in states[: len(objects)]])
    bgr, size = sample.picture.bgr, sample.picture.size
    return Explanation(given, words, sample.to_original(steps), objects, gates, bgr, size)


def _ramp(shares: np.ndarray) -> list:
    from matplotlib import colormaps

    return list(colormaps["plasma"](0.55 + 0.45 * shares))
