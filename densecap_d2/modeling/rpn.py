"""The papers' region proposal network."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor


@PROPOSAL_GENERATOR_REGISTRY.register()
class CaffeRPN(RPN):
    """An RPN that trains as Caffe's Faster R-CNN does. It predicts exactly as Detectron2's does.

    Detectron2 picks each region's best anchors first, and then ignores those that cross the image's
    border. That leaves many large regions with no positive anchor. Here the order is the reverse.
    """

    @configurable
    def __init__(
        self, *, anchor_boundary_thresh: float, nms_thresh_train: float, **options: Any
    ) -> None:
        """
        Args:
            anchor_boundary_thresh: training ignores the anchors that cross the border by more than
                this many pixels. If it is negative, none are ignored.
            nms_thresh_train: the IoU threshold of the proposals' NMS in training.
            options: the other arguments of Detectron2's `RPN`.
        """
        super().__init__(anchor_boundary_thresh=-1, **options)
        self.margin = anchor_boundary_thresh if anchor_boundary_thresh >= 0 else torch.inf
        self.nms_thresholds = {True: nms_thresh_train, False: options["nms_thresh"]}
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        options = super().from_config(cfg, input_shape)
        return options | {"nms_thresh_train": cfg.MODEL.RPN.NMS_THRESH_TRAIN}

    def train(self, mode: bool = True) -> "CaffeRPN":
        self.nms_thresh = self.nms_thresholds[mode]
        return super().train(mode)

    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Match the anchors that lie inside each image to its regions, and sample them.

        Args:
            anchors: the anchors of each feature map, A in all.
            gt_instances: each image's `gt_boxes`.

        Returns:
            For each image, the labels (A,) and the matched boxes (A, 4). A label is 1 for a
            positive anchor, 0 for a negative one and -1 for one that is ignored.
        """
        every = Boxes.cat(anchors)
        labels = [every.tensor.new_full([len(every)], -1, dtype=torch.int8) for _ in gt_instances]
        matched = [torch.zeros_like(every.tensor) for _ in gt_instances]
        for image, regions in enumerate(gt_instances):
            inside = self._lie_inside(every, regions.image_size)
            # For a region that no anchor touches, all anchors would tie as the best.
            touched = regions[pairwise_iou(regions.gt_boxes, every[inside]).gt(0).any(dim=1)]
            (label,), (boxes,) = super().label_and_sample_anchors([every[inside]], [touched])
            labels[image][inside], matched[image][inside] = label, boxes
        return labels, matched

    def _lie_inside(self, anchors: Boxes, image_size: tuple[int, int]) -> Tensor:
        """Tell which anchors are inside. Unlike in `Boxes.inside_box`, one may end on the edge."""
        starts, ends = anchors.tensor.chunk(2, dim=1)
        limits = ends.new_tensor(image_size[::-1]) + self.margin
        return ((starts >= -self.margin) & (ends <= limits)).all(dim=1)
