"""Writing a model as an ONNX file, after checking that the file does what the model does."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import torch
from detectron2.config import CfgNode
from matplotlib import get_data_path

from .. import __version__
from ..errors import DenseCapError, first_line, is_out_of_memory
from ..inference.captioner import DenseCaptioner
from ..inference.result import Description
from ..io.files import atomic_write, naming
from ..io.pictures import read_picture
from ..modeling import CaptioningRCNN
from ..modeling.fast_cpu import kernels
from .graph import OUTPUTS, PARTS, Graph
from .tracing import Traceable, quietly

FORMAT = 1
OPSET = 18  # The first opset whose Resize has antialiasing.
# The share of results that must match the PyTorch model's. It is below 1 because only one picture
# is checked, where a few near ties can change a large share.
LEAST_AGREEMENT = 0.9
# The crops of Matplotlib's sample photo to trace on and to check on. They differ in shape and
# content, so that a size or value that the trace made constant is noticed.
TRACED, CHECKED = np.s_[400:, :], np.s_[:, 80:420]


def export_onnx(cfg: CfgNode, path: Path, set_keys: Sequence[str] = ()) -> None:
    """Trace the model on the CPU, check the graph against the model, and write it to `path`.

    If tracing or the check fails, the error names the part of the model that is at fault.

    Args:
        cfg: the model's config, with MODEL.WEIGHTS.
        path: the ONNX file to write.
        set_keys: the config keys that the user set. Any that has no effect gets a warning.
    """
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.DENSECAP.TILES.FROM_ASPECT = math.inf  # The graph takes every picture whole.
    with plain_float32():
        captioner = DenseCaptioner(cfg, set_keys)
        model = captioner.model.requires_grad_(False)
        _check_parts(model)
        expected = captioner.describe(_picture(CHECKED)[:, :, ::-1], keep_all=True)
        words = model.decoder.token_texts
        about = {"format": FORMAT, "words": words, "score_thresh": cfg.TEST.SHOWN.SCORE_THRESH}
        try:
            data = _trace(Graph(model, cfg), OUTPUTS, about)
            _require(same_regions(expected, _run(data), words, confidence_within=0.005))
        except Exception as error:
            if isinstance(error, OSError | ImportError) or is_out_of_memory(error):
                raise  # The cause is the environment, not the model.
            raise _refusal(*_find_cause(model, cfg, error)) from error
    with atomic_write(path) as file:
        file.write(data)


def same_regions(
    expected: Description,
    outputs: Sequence[np.ndarray],
    words: Sequence[str],
    confidence_within: float = 1,
) -> list[bool]:
    """Compare the ONNX graph's regions with those of the PyTorch model.

    Args:
        expected: the PyTorch model's R regions.
        outputs: the graph's boxes (N, 4), scores (N,), tokens (N, T) and caption scores (N,).
        words: the text of each token id.
        confidence_within: the largest allowed difference between two caption scores.

    Returns:
        For each of the R regions, whether the graph has one with the same caption, a box within one
        pixel, and a close enough caption score.
    """
    boxes, _, tokens, confidences = outputs
    captions = np.array([" ".join(words[token] for token in row if token) for row in tokens], str)
    same = (
        (np.array(expected.captions, str)[:, None] == captions)
        & (abs(expected.boxes[:, None] - boxes) <= 1).all(axis=2)
        & (abs(expected.caption_scores[:, None] - confidences) <= confidence_within)
    )
    return same.any(axis=1).tolist()


@contextmanager
def plain_float32() -> Iterator[None]:
    """Turn off gradients and this package's fast CPU kernels, which ONNX lacks, in the block."""
    before, kernels.enabled = kernels.enabled, False
    try:
        with torch.no_grad():
            yield
    finally:
        kernels.enabled = before


def _check_parts(model: CaptioningRCNN) -> None:
    runs_detector = model.uses_objects or model.detector.proposals
    if runs_detector and not model.detector.is_traceable:
        raise _refusal("detector", model.detector, "only an open-vocabulary one can be traced")
    # The graph calls `generate_tokens`, and so would miss what a subclass adds to `generate`.
    classes = map(vars, type(model.decoder).__mro__)
    if "generate_tokens" not in next(
        c for c in classes if {"generate", "generate_tokens"} & set(c)
    ):
        raise _refusal("decoder", model.decoder, "it has its own generate but no generate_tokens")
    if model.options.beam_size > 1:
        raise DenseCapError(
            "Beam search cannot be exported to ONNX. To export the model with greedy search, add "
            "MODEL.DENSECAP.BEAM_SIZE 1 to the command."
        )


def _refusal(name: str, part: object, cause: str) -> DenseCapError:
    return DenseCapError(
        f"The model's {name}, {type(part).__name__}, cannot be exported to ONNX: {cause}. "
        "Use a model without it, such as a shipped one, or run this one with `serve`."
    )


def _find_cause(model: CaptioningRCNN, cfg: CfgNode, error: Exception) -> tuple[str, object, str]:
    """Export the model up to each of its parts in turn, to find the first part that fails.

    Returns:
        The part's name, the part, and the reason. If none fails, the ROI head is blamed for
        `error`.
    """
    for name, path in PARTS.items():
        graph = Graph(model, cfg, until=name)
        try:
            expected = graph(torch.from_numpy(_picture(CHECKED)))
            if not expected:  # The model lacks this part.
                continue
            data = _trace(graph, [f"result{i}" for i in range(len(expected))], {})
            for rows, found in zip(expected, _run(data), strict=True):
                rows = rows.double()
                nearest = torch.cdist(rows, torch.from_numpy(found).double()).amin(dim=1)
                _require((nearest <= 0.05 * rows.norm(dim=1)).tolist())
        except Exception as own:
            return name, attrgetter(path)(model), first_line(own).split(".  [Caused by")[0]
    return "ROI head", model.roi_heads or model, first_line(error)


def _require(same: list[bool]) -> None:
    if same and (agreement := np.mean(same)) < LEAST_AGREEMENT:
        raise ValueError(f"on another picture, only {agreement:.0%} of its results stay the same")


def _trace(graph: Graph, outputs: Sequence[str], metadata: dict) -> bytes:
    axes = {"image": {0: "height", 1: "width"}} | {name: {0: "regions"} for name in outputs}
    axes["tokens"] = {0: "regions", 1: "length"}
    with quietly(), TemporaryDirectory() as folder, naming(Path(folder)):
        file = Path(folder, "traced.onnx")
        torch.onnx.export(
            Traceable(graph).eval(),
            (torch.from_numpy(_picture(TRACED)),),
            file,
            input_names=["image"],
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,  # Detectron2's parts are written for the TorchScript tracer.
        )
        traced = onnx.load(file)
    traced.producer_name, traced.producer_version = "densecap_d2", __version__
    onnx.helper.set_model_props(traced, {key: json.dumps(value) for key, value in metadata.items()})
    return traced.SerializeToString()


def _run(data: bytes) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # It would print what it also raises.
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    return session.run(None, {"image": _picture(CHECKED)})


def _picture(crop: tuple[slice, slice]) -> np.ndarray:
    """Return a crop of Matplotlib's sample photo, in RGB."""
    photo = read_picture(Path(get_data_path(), "sample_data/grace_hopper.jpg"))
    return photo[crop][:, :, ::-1].copy()
