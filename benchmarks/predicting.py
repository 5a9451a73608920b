"""Times inference, each time against a baseline that runs with the same number of threads."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import side_by_side
from crop_captions import CropCaptioner
from detectron2.structures import Instances
from paper_model import SIZE, encode, paper_model, random_input, scattered_boxes
from PIL import Image
from plain import PlainCOCG
from streaming import write_photo
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from densecap_d2 import DenseCaptioner
from densecap_d2.checkpoint.locations import BORROWED, SHIPPED
from densecap_d2.everyday.networks.owlvit import OwlNetwork
from densecap_d2.io.pictures import read_picture
from densecap_d2.modeling.detectors import ObjectDetector
from densecap_d2.modeling.layers import Linear
from densecap_d2.modeling.precision import has_bfloat16, mixed_precision


def compare(runs: dict[str, Callable], device: str, repeats: int) -> dict[str, Any]:
    def on_gpu(run: Callable) -> None:
        with mixed_precision(torch.device(device), True):  # The baselines also use it.
            run()
        torch.cuda.synchronize(device)

    if device == "cpu":
        return side_by_side(runs, repeats)
    return side_by_side({name: partial(on_gpu, run) for name, run in runs.items()}, 4 * repeats)


def gflop(model: torch.nn.Module, run: Callable) -> float:
    """Count the GFLOP that `run` spends in matrix products and direct convolutions."""
    model.requires_grad_(False)
    # With gradients on, the model uses PyTorch's own kernels, which the counter can count.
    with torch.enable_grad(), FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops() / 1e9


@torch.no_grad()
def decoder(device: str) -> dict[str, Any]:
    """Time the ROI head against `PlainCOCG`, from 300 encoded regions to predictions after NMS."""
    model = paper_model(device)
    head, plain = model.roi_heads, PlainCOCG(model.roi_heads)
    scattered, crowded = encode(model, scattered_boxes(300)), encode(model)

    def fast(regions: tuple, **options: Any) -> Any:
        boxes, encoded = regions
        return head.predict(encoded, [SIZE], [boxes], replace(head.options, **options))[0]

    def slow(nms_thresh: float = head.options.nms_thresh) -> Any:
        return plain.predict(scattered[1], SIZE, scattered[0], nms_thresh)

    runs: dict[str, Callable] = {
        "plain": slow,
        "fast": partial(fast, scattered),
        "top10": partial(fast, scattered, limit=10),
        "top10_crowded": partial(fast, crowded, limit=10),
    }
    # The captions are compared in float32, where ties between logits are rare.
    captions = slow(nms_thresh=1.0).pred_captions
    if fast(scattered, nms_thresh=1.0).pred_captions != captions:
        raise SystemExit("The fast decoder's captions are not the plain one's.")
    if runs["top10"]().pred_captions != slow().pred_captions[:10]:
        raise SystemExit("The best ten regions are not those of the full run.")
    times = compare(runs, device, 11)
    lengths = [len(caption.split()) for caption in captions]
    return {
        "decoder_speedup": times["ms"]["plain"] / times["ms"]["fast"],
        "decoder_top10_speedup": times["ms"]["plain"] / times["ms"]["top10"],
        **times,
        "GFLOP": {name: gflop(model, run) for name, run in runs.items()},
        "mean_words": np.mean(lengths),
        "captions_by_length": np.bincount(lengths).tolist(),
        "distinct_captions": len(set(captions)),
    }


@torch.no_grad()
def image(device: str) -> dict[str, Any]:
    """Time `cocg_vgg16` on a whole image, and compare that with a lower bound.

    The bound is the model's FLOP count, divided by the FLOP rate of a large matrix product.
    """
    model, x = paper_model(device), random_input()
    side = 2048 if device == "cpu" else 8192
    dtype = torch.bfloat16 if has_bfloat16(model.device) else torch.float
    layer = Linear(side, side, device=device, dtype=dtype)
    square = torch.randn(side, side, device=device, dtype=dtype)
    runs: dict[str, Callable] = {
        "image": lambda: model([x]),
        "product": lambda: square @ square,
        "our_product": lambda: layer(square),
    }
    if device != "cpu":
        batch = [random_input(seed) for seed in range(8)]
        runs["batch_of_8"] = lambda: model(batch)
    times = compare(runs, device, 5)

    # This does the work of `model([x])`, which itself uses kernels that cannot be counted.
    def counted() -> None:
        boxes, encoded = encode(model)
        model.roi_heads.predict(encoded, [SIZE], [boxes], model.roi_heads.options)

    operations = gflop(model, counted)
    rate = 2 * side**3 / 1e6 / min(times["ms"]["product"], times["ms"]["our_product"])
    floor = 1000 * operations / rate
    return {
        "image_over_floor": times["ms"]["image"] / floor,
        **times,
        "GFLOP": operations,
        "GFLOP_per_s": rate,
        "floor_ms": floor,
        "mean_words": np.mean([len(c.split()) for c in model([x])[0]["instances"].pred_captions]),
    }


def shipped(device: str) -> dict[str, Any]:
    """Time the shipped models against DETR, from a JPEG file to the regions `predict` shows."""
    captioners = {name: DenseCaptioner.load(name, device) for name in SHIPPED.keys() - BORROWED}
    detr = ObjectDetector("facebook/detr-resnet-50", "", 384, 1333, 0.3, device)
    with tempfile.TemporaryDirectory() as folder:
        photo = write_photo(Path(folder, "photo.jpg"))
        runs: dict[str, Callable] = {"detr": lambda: detr(read_picture(photo))}
        for name, captioner in captioners.items():
            runs[name] = partial(captioner.describe, photo)
            runs[f"{name}_all_regions"] = partial(captioner.describe, photo, keep_all=True)
        times = compare(runs, device, 15)
    ms = times["ms"]
    return {f"{name}_vs_detr_speedup": ms["detr"] / ms[name] for name in captioners} | times


@torch.no_grad()
def default_model(device: str) -> dict[str, Any]:
    """Time `cocg` on a JPEG file, against its frozen OWL-ViT and SigLIP networks alone."""
    captioner = DenseCaptioner.load("cocg", device)
    model, owl = captioner.model, OwlNetwork.from_config(captioner.cfg).net
    with tempfile.TemporaryDirectory() as folder:
        photo = write_photo(Path(folder, "photo.jpg"))
        side = owl.config.vision_config.image_size
        square, small = (
            torch.randn(1, 3, side, side, device=device),
            torch.randn(1, 3, 192, 256, device=device),
        )

        def frozen() -> None:
            owl.image_embedder(square)
            model.trunk(small)

        times = compare({"cocg": partial(captioner.describe, photo), "frozen": frozen}, device, 15)
    return {"cocg_over_frozen": times["ms"]["cocg"] / times["ms"]["frozen"], **times}


def vlm(device: str) -> dict[str, Any]:
    """Time `general` on a JPEG file, against SmolVLM on crops of the same regions."""
    general, rival = DenseCaptioner.load("general", device), CropCaptioner(device)
    with tempfile.TemporaryDirectory() as folder:
        photo = write_photo(Path(folder, "photo.jpg"))
        found, captions = general.describe(photo), []
        runs: dict[str, Callable] = {
            "general": partial(general.describe, photo),
            "vlm": lambda: captions.append(rival(Image.open(photo), found.boxes)),
        }
        times = compare(runs, device, 3)
    return {
        "general_vs_vlm_speedup": times["ms"]["vlm"] / times["ms"]["general"],
        **times,
        "captions": {"general": found.captions, "vlm": captions[0]},
    }


@torch.no_grad()
def proposals(device: str) -> dict[str, Any]:
    """Measure the ROI head's time and working memory, for 300 and for 3,000 proposals."""
    model, inputs = paper_model(device), [random_input()]
    _, features, _, objects, *_ = model.propose(inputs, with_proposals=False)

    def run(count: int) -> None:
        boxes = Instances(SIZE, proposal_boxes=scattered_boxes(count).to(model.device))
        model.roi_heads(None, features, [boxes], objects=objects)

    runs: dict[str, Callable] = {str(count): partial(run, count) for count in (300, 3000)}
    times = compare(runs, device, 1)
    return {**times, "working_MB": {name: _peak_of_tensors(run) for name, run in runs.items()}}


def _peak_of_tensors(run: Callable) -> int:
    with profile(profile_memory=True) as profiler:
        run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(np.cumsum(changes).max()) // 2**20
