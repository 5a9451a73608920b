"""Strip a checkpoint to a model file, or write a model as an ONNX graph."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from .arguments import PREDICTING_EXAMPLE, add_overrides


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="CHECKPOINT",
        help="a checkpoint, training's output folder, or a shipped model",
    )
    add(
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="the model file, or FILE.onnx, to write",
    )
    add("--half", action="store_true", help="store weights in half precision, at half the size")
    add_overrides(parser, PREDICTING_EXAMPLE)


def run(args: Namespace) -> None:
    from ..checkpoint import find_model, model_config
    from ..checkpoint.model_file import ModelFile, export_model
    from ..deploy import require_extra
    from ..errors import DenseCapError
    from ..everyday.assembly import refuse_language_model
    from ..inference.captioner import DenseCaptioner
    from ..io.files import check_not_inputs, drafting
    from ..io.overwriting import publish

    source = ModelFile.read(find_model(args.model))
    check_not_inputs([args.output], [source.path])
    cfg, set_keys = model_config(args.model, args.opts), args.opts[::2]
    refuse_language_model(
        cfg, "export", "Export cocg, or a model that you fine-tuned on those captions."
    )
    is_onnx = args.output.suffix.lower() == ".onnx"
    if is_onnx and args.half:
        raise DenseCapError("--half is for model files only. Leave it out for ONNX.")
    with drafting(args.output, partial(publish, source=str(source.path.resolve()))) as draft:
        if is_onnx:
            require_extra("onnx")
            from ..deploy.export import export_onnx

            export_onnx(cfg, draft, set_keys)
        else:
            export_model(draft, DenseCaptioner(cfg, set_keys).model.state_dict(), cfg, args.half)
    print(args.output)
