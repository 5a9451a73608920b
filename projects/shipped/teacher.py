"""Adds model-labelled boxes for the parts, clothes, stuff and objects that the datasets omit.

The teacher is OWL-ViT, queried with a list of class names. It only makes training labels, and is
not part of the general model.
"""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.layers import nms
from PIL import Image
from torchvision.ops import box_area, box_convert

from densecap_d2.checkpoint.hub import load_pretrained
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.io.files import digest, write_json
from densecap_d2.modeling.precision import frozen_dtype
from densecap_d2.structures import Regions

MODEL, REVISION = "google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
# The side of OWL-ViT's input. Its default of 768 takes over twice as long, and the photos' long
# side is only 256 pixels.
SIDE = 512
MOST_BOXES = 20
LEAST_SCORE = 0.07
LEAST_AREA = 0.002  # A fraction of the photo: about a third of one of SigLIP's patches.


class Teacher:
    def __init__(self, names: list[str], cache: Path, device: torch.device) -> None:
        self.names, self.device = names, device
        self.folder = cache / f"boxes-{digest(REVISION, SIDE, names)}"

    def add_to(self, path: str, known: Regions) -> Regions:
        """Return the `known` regions, followed by OWL-ViT's best detections of other objects.

        A detection is added only if its IoU with every known box is below 0.5.
        """
        found = self.detect(path)
        boxes, scores = np.array(found["boxes"]).reshape(-1, 4), np.array(found["scores"])
        elsewhere = (pairwise_iou(boxes, known.boxes, 0) < 0.5).all(axis=1)
        rows = np.flatnonzero(elsewhere & (scores > LEAST_SCORE))[:MOST_BOXES]
        names = [found["names"][row] for row in rows]
        return Regions(np.vstack([known.boxes, boxes[rows]]), known.phrases + names)

    def detect(self, path: str) -> dict[str, list]:
        file = self.folder / f"{digest(Path(path).read_bytes())}.json"
        if not file.exists():
            write_json(file, self._detect(Image.open(path).convert("RGB")))
        return json.loads(file.read_text())

    @torch.no_grad()
    def _detect(self, photo: Image.Image) -> dict[str, list]:
        net, processor, queries = self._loaded
        size = {"height": SIDE, "width": SIDE}
        pixels = processor(photo, size=size, return_tensors="pt").pixel_values
        grid, _ = net.image_embedder(
            pixels.to(self.device, net.dtype), interpolate_pos_encoding=True
        )
        patches = grid.flatten(1, 2)
        scores, ids = net.class_predictor(patches, queries)[0][0].float().sigmoid().max(dim=1)
        centred = net.box_predictor(patches, grid, interpolate_pos_encoding=True)[0].float()
        boxes = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1)
        scores = scores * (box_area(boxes) > LEAST_AREA)
        keep = nms(boxes, scores, 0.6)[:60]
        return {
            "boxes": (boxes[keep] * boxes.new_tensor(photo.size * 2)).tolist(),
            "scores": scores[keep].tolist(),
            "names": [self.names[i] for i in ids[keep].tolist()],
        }

    @cached_property
    @torch.no_grad()
    def _loaded(self) -> tuple[Any, Any, torch.Tensor]:
        kinds = "AutoModelForZeroShotObjectDetection", "AutoImageProcessor", "AutoTokenizer"
        net, processor, tokenizer = (load_pretrained(k, MODEL, "MODEL", REVISION) for k in kinds)
        net = net.eval().to(self.device, frozen_dtype(self.device, bfloat16=True))
        texts = [f"a photo of a {name}" for name in self.names]
        tokens = tokenizer(texts, padding=True, return_tensors="pt").to(self.device)
        queries = net.owlvit.text_projection(net.owlvit.text_model(**tokens).pooler_output)
        return net, processor, queries[None]
