"""Pictures with the model's captions, for TensorBoard."""

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import inference_context

from ..data.catalog import DatasetDict
from ..data.mapper import DenseCapMapper
from ..io.pictures import read_picture
from ..modeling import CaptioningRCNN
from ..visualization.drawing import draw
from .datasets import with_objects

PICTURES, REGIONS = 4, 6
# Unless VIS_PERIOD is set, pictures are drawn _TIMES times in a run, but at least _MIN_PERIOD steps
# apart.
_TIMES, _MIN_PERIOD = 10, 20


class ShowPictures(HookBase):
    """Periodically draws the model's captions on the same few pictures, for TensorBoard.

    The pictures are from the first of DATASETS.TEST, or else from the first of DATASETS.TRAIN.
    """

    def __init__(self, cfg: CfgNode, model: CaptioningRCNN) -> None:
        self._cfg, self._model = cfg, model
        self._period = cfg.VIS_PERIOD or max(cfg.SOLVER.MAX_ITER // _TIMES, _MIN_PERIOD)
        self._images: list[DatasetDict] = []

    def after_step(self) -> None:
        if (self.trainer.iter + 1) % self._period == 0:
            # Restore the random state afterwards, so that drawing does not change the training.
            state = np.random.get_state()
            with torch.random.fork_rng(devices=[]):
                self._show()
            np.random.set_state(state)

    def _show(self) -> None:
        if not self._images:
            name = (*self._cfg.DATASETS.TEST, *self._cfg.DATASETS.TRAIN)[0]
            self._images = with_objects(self._cfg, name)[:PICTURES]
        mapper = DenseCapMapper(self._cfg, is_train=False)
        with inference_context(self._model):
            found = [self._model([mapper(image)])[0]["instances"] for image in self._images]
        for number, (image, regions) in enumerate(zip(self._images, found, strict=True), 1):
            bgr = read_picture(image["file_name"], (image["width"], image["height"]))
            best = regions[:REGIONS].to("cpu")
            drawing = np.array(draw(bgr, best.pred_boxes.tensor.numpy(), best.pred_captions))
            self.trainer.storage.put_image(f"captions/{number}", drawing.transpose(2, 0, 1))
