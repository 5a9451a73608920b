"""Converting a model of the JIVC authors' Caffe implementation."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..errors import DenseCapError
from ..settings.reading import load_config
from ..structures import UNKNOWN, Vocabulary
from .caffemodel import read_caffemodel
from .causes import raise_if_local
from .imagenet import CAFFE_PIXELS, caffe_vgg_state
from .model_file import save_model

Layers = dict[str, list[Tensor]]

_LSTMS = {"lstm1": "caption", "lstm2": "location", "lstm3": "context"}
_LINEAR = {
    "rpn_conv/3x3": "proposal_generator.rpn_head.conv",
    "rpn_bbox_pred": "proposal_generator.rpn_head.anchor_deltas",
    "fc6": "roi_heads.encoder.fc6",
    "fc7": "roi_heads.encoder.fc7",
    "fc8_new": "roi_heads.encoder.fc8",
    "predict2": "roi_heads.decoder.classifier",
    "bbox_pred": "roi_heads.decoder.locator.linear",
}


def import_caffe(
    model_file: Path, words_file: Path, output: Path, fusion: str | None, build: Callable[..., Any]
) -> CfgNode:
    """Convert a .caffemodel to a model file that has the JIVC authors' test settings.

    Args:
        model_file: the .caffemodel. The sizes of the layers are taken from its weights.
        words_file: the vocabulary.txt that the model was trained with.
        output: the model file to write.
        fusion: how the context is fused: "sum", "product" or "concat". None means "concat" if the
            shapes show it, and otherwise "sum".
        build: builds the model to load the weights into, as `build(cfg, vocabulary=...)`.

    Returns:
        The converted model's config.
    """
    layers = read_caffemodel(model_file)
    if "predict" in layers:  # A model without context gives its word classifier this name.
        layers["predict2"] = layers["predict"]
    vocabulary = _read_vocabulary(words_file)
    try:
        if (tokens := len(layers["embedding"][0])) != len(vocabulary):
            raise DenseCapError(
                f"{words_file} lists {len(vocabulary) - 1} words, and {model_file} has "
                f"{tokens - 1}. Give the vocabulary.txt that the model was trained with."
            )
        cfg = _config(layers, _entry(layers, fusion, model_file))
        model = build(cfg, vocabulary=vocabulary)
        model.set_pixels(CAFFE_PIXELS)
        own = {k: v for k, v in model.state_dict().items() if re.search("^pixel_|[.]words$", k)}
        model.load_state_dict(own | _state(layers))
    except (IndexError, KeyError, RuntimeError, ValueError) as error:
        raise_if_local(error, model_file)
        cause = (
            f"it has no layer {error}" if isinstance(error, KeyError) else "its shapes do not fit"
        )
        raise DenseCapError(
            f"{model_file} is cut short, or is not a T-LSTM model of the JIVC authors: {cause}. "
            "Give a model such as their dense_cap_late_fusion_sum.caffemodel."
        ) from error
    save_model(output, model.state_dict(), cfg)
    return cfg


def _read_vocabulary(file: Path) -> Vocabulary:
    words = file.read_text("utf-8-sig", errors="replace").split()
    if words[:1] != [UNKNOWN]:
        raise DenseCapError(
            f"{file} does not start with {UNKNOWN}. Give the authors' vocabulary.txt, which has "
            "one word on each line."
        )
    return Vocabulary(words[1:], tokenizer="ascii")


def _entry(layers: Layers, fusion: str | None, file: Path) -> str:
    """Return the model's MODEL.DENSECAP.CONTEXT.ENTRY. Raise if `fusion` contradicts its layers."""
    wide = layers["predict2"][0].shape[1] == 2 * layers["embedding"][0].shape[1]
    possible = [] if "lstm3" not in layers else ["concat"] if wide else ["sum", "product"]
    if fusion and fusion not in possible:
        fact = f"its fusion is {' or '.join(possible)}" if possible else "it has no context"
        raise DenseCapError(f"--fusion {fusion} does not fit {file}: {fact}. Leave the option out.")
    return f"late_{fusion or possible[0]}" if possible else ""


def _config(layers: Layers, entry: str) -> CfgNode:
    cfg = load_config("jivc_vgg16")
    stages = [
        [name for name in sorted(layers) if name.startswith(f"conv{i}_")] for i in range(1, 6)
    ]
    cfg.MODEL.VGG.WIDTHS = [len(layers[names[0]][0]) for names in stages]
    cfg.MODEL.VGG.DEPTHS = [len(names) for names in stages]
    cfg.MODEL.RPN.CONV_DIMS = [len(layers["rpn_conv/3x3"][0])]
    cfg.MODEL.ROI_BOX_HEAD.FC_DIM = len(layers["fc6"][0])
    cfg.MODEL.DENSECAP.DIM = len(layers["fc8_new"][0])
    cfg.MODEL.DENSECAP.CONTEXT.SOURCE = "ImageContext" if entry else ""
    cfg.MODEL.DENSECAP.CONTEXT.ENTRY = entry
    cfg.MODEL.WEIGHTS = ""

    cfg.MODEL.DENSECAP.MAX_TOKENS = 15
    cfg.MODEL.DENSECAP.MOVE_EMPTY = False
    cfg.MODEL.RPN.NMS_THRESH = 0.6
    cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST = 0.5
    return cfg


def _state(layers: Layers) -> dict[str, Tensor]:
    state = {f"backbone.{k}": v for k, v in caffe_vgg_state(layers).items() if "features" in k}
    state["roi_heads.decoder.embedding.weight"] = layers["embedding"][0]
    for i, kind in enumerate(("weight", "bias")):
        state |= {f"{name}.{kind}": layers[layer][i] for layer, name in _LINEAR.items()}
        # Caffe has the background first. A softmax of two is the sigmoid of their difference.
        state[f"roi_heads.scorer.{kind}"] = layers["cls_score"][i].flip(0)
        background, foreground = layers["rpn_cls_score"][i].chunk(2)
        state[f"proposal_generator.rpn_head.objectness_logits.{kind}"] = foreground - background
    for layer in layers.keys() & _LSTMS.keys():
        input_weight, bias, hidden_weight = map(_reorder_gates, layers[layer])
        blobs = {
            "weight_ih": input_weight,
            "weight_hh": hidden_weight,
            "bias_ih": bias,
            "bias_hh": 0 * bias,
        }
        prefix = f"roi_heads.decoder.lstms.{_LSTMS[layer]}.lstm"
        state |= {f"{prefix}.{name}_l0": blob for name, blob in blobs.items()}
    return state


def _reorder_gates(blob: Tensor) -> Tensor:
    input_gate, forget_gate, output_gate, update = blob.chunk(4)
    return torch.cat([input_gate, forget_gate, update, output_gate])
