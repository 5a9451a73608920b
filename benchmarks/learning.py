#!/usr/bin/env python
"""Measure what each checkpoint of a run has learned, on `val` and without dropout.

The training log cannot show that: its boxes change as the RPN learns, and dropout adds noise.
docs/experiments.md explains each measure.
"""

from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import report
from torch.nn import functional as F
from torchvision.ops import box_iou

from densecap_d2 import DenseCaptioner
from densecap_d2.data.objects.objects_file import NO_OBJECTS, objects_file, read_objects
from densecap_d2.data.prepare.index import Index, open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.evaluation.matching import pairwise_iou
from densecap_d2.inference.runner import Sample, encode
from densecap_d2.inference.sources import Picture, to_picture
from densecap_d2.modeling.decoders import BoxTargets
from densecap_d2.structures import Regions

TRIES = 50  # Boxes drawn for each that is kept.


class Photo(NamedTuple):
    picture: Picture
    objects: Regions
    truth: Regions
    near: np.ndarray  # For each true box, one that overlaps it by IoU 0.5 or more.
    background: np.ndarray  # As many that overlap none so much.


def draw_photos(index: Index, count: int) -> list[Photo]:
    """Read the first photos of `val`, and draw their fixed boxes with a seed."""
    random, photos = np.random.default_rng(0), []
    objects = read_objects(objects_file(index.source.root))
    for image, path in [pair for pair in index.with_pictures() if pair[0].split == "val"][:count]:
        truth, limits = index.regions(image), [image.width, image.height] * 2
        near = []
        for box in truth.boxes:
            tries = box + random.normal(0, 0.15, (TRIES, 4)) * np.tile(box[2:] - box[:2], 2)
            tries = tries.clip(0, limits)
            near.append(tries[(pairwise_iou(tries, box[None], 0)[:, 0] >= 0.5).argmax()])
        corners = np.sort(random.random((TRIES * len(near), 2, 2)), axis=1)
        boxes = corners.reshape(-1, 4) * limits
        is_far = pairwise_iou(boxes, truth.boxes, 0).max(axis=1) < 0.5
        background = boxes[is_far & (boxes[:, 2:] - boxes[:, :2] > 8).all(axis=1)][: len(near)]
        own_objects = Regions(*objects.get(image.id, NO_OBJECTS))
        photos.append(Photo(to_picture(path), own_objects, truth, np.array(near), background))
    return photos


@torch.no_grad()
def losses(captioner: DenseCaptioner, photo: Photo) -> dict[str, float]:
    """Return the mean losses on the photo's fixed boxes, and controls that show their cause."""
    head, phrases = captioner.model.roi_heads, photo.truth.phrases
    given = np.vstack([photo.near, photo.background])
    sample, count = Sample(captioner.cfg, photo.picture, given, photo.objects), len(phrases)
    boxes, encoded = encode(captioner.model, sample)
    is_region = (torch.arange(len(given)) < count).float()

    true = sample.to_model(photo.truth.boxes).tensor
    offsets = head.box2box_transform.get_deltas(boxes.tensor[:count], true)
    targets = BoxTargets(offsets, weight=1 / count, beta=1)
    regions = head.with_context(encoded, slice(count))
    own, swapped = (
        head.decoder.losses(regions.select(rows), phrases, targets)
        for rows in (torch.arange(count), torch.arange(count).roll(count // 2))
    )
    return {
        "score": F.binary_cross_entropy(head.score(encoded), is_region).item(),
        "box": own["loss_box"].item(),
        "box_unmoved": targets.loss(0 * offsets).item(),
        "caption": own["loss_caption"].item(),
        "caption_on_another_box": swapped["loss_caption"].item(),
    }


@torch.no_grad()
def moves(captioner: DenseCaptioner, photo: Photo) -> np.ndarray:
    """Return the box loss (2, R) of the model's own foreground proposals: unmoved, and moved."""
    head = captioner.model.roi_heads
    sample = Sample(captioner.cfg, photo.picture, None, photo.objects)
    boxes, encoded = encode(captioner.model, sample)
    true = sample.to_model(photo.truth.boxes).tensor
    overlaps, matches = box_iou(boxes.tensor, true).max(dim=1)
    rows = (overlaps >= 0.5).nonzero().squeeze(1)
    phrases = [photo.truth.phrases[match] for match in matches[rows]]
    offsets = head.decoder.offsets_for(head.with_context(encoded, rows), phrases)
    wanted = head.box2box_transform.get_deltas(boxes.tensor[rows], true[matches[rows]])
    each = [
        F.smooth_l1_loss(o, wanted, reduction="none").sum(dim=1) for o in (0 * offsets, offsets)
    ]
    return torch.stack(each).numpy()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset with an objects.json")
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--photos", type=int, default=50)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    photos, results = draw_photos(open_index(find_source(args.data)), args.photos), {}
    for checkpoint in args.checkpoints:
        captioner = DenseCaptioner.load(checkpoint, "cpu")
        each = [losses(captioner, photo) for photo in photos]
        results[checkpoint.stem] = {key: np.mean([row[key] for row in each]) for key in each[0]}
        moving = np.hstack([moves(captioner, photo) for photo in photos])
        unmoved, moved = moving.mean(axis=1).tolist()
        results[checkpoint.stem] |= {"proposals": moved, "proposals_unmoved": unmoved}
    report(results, args.json)
