"""Caption pictures or a video, with the flags of Detectron2's own demo."""

import os
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..errors import DenseCapError
from ..files import check_not_inputs
from . import execute
from .arguments import add_imports, positive


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add, source = (
        parser.add_argument,
        parser.add_mutually_exclusive_group(required=True).add_argument,
    )
    add("--config-file", metavar="FILE", help="(default: the one in the model's file)")
    source("--input", nargs="+", help="pictures, folders or globs")
    source("--video-input", metavar="FILE")
    source("--webcam", action="store_true")
    add("--output", type=Path, help="a file, or a folder (default: show a window)")
    add("--confidence-threshold", type=float, help="show all regions that score above this")
    add("--frame-stride", type=positive, default=1, metavar="N", help="use every Nth frame")
    add_imports(parser)
    add("--opts", nargs=REMAINDER, default=[], help="config overrides, such as MODEL.WEIGHTS FILE")
    execute(run, parser.parse_args())


def run(args: Namespace) -> None:
    from ..checkpoint import DEFAULT_MODEL, ModelFile, find_model
    from ..config import load_config, override
    from ..inference import outputs, sources
    from ..inference.captioner import DenseCaptioner
    from .batch import Batch, printer

    if args.config_file:
        cfg = load_config(args.config_file, args.opts)
    else:
        weights = dict(zip(args.opts[::2], args.opts[1::2], strict=False)).get("MODEL.WEIGHTS")
        file = ModelFile.read(find_model(weights or DEFAULT_MODEL))
        cfg = file.config()
        override(cfg, [*args.opts, "MODEL.WEIGHTS", str(file.path)])

    captioner = DenseCaptioner(cfg)
    options: dict[str, Any] = {"batch_size": 1, "score_thresh": args.confidence_threshold}
    if args.webcam:
        frames: Any = sources.read_video(0, args.frame_stride)
        sink = _sink(args.output, [Path("camera 0")], name="camera.mp4")
        outputs.write_all(captioner.describe_all(frames, **options), [printer(), sink])
    else:
        batch = Batch(args.input or [args.video_input], args.output)
        sink = _sink(args.output, batch.files)
        options |= {"frame_stride": args.frame_stride, "on_error": batch.skip}
        batch.write(captioner.describe_all(batch.files, **options), [printer(), sink])


def _sink(output: Path | None, files: list[Path], name: str | None = None) -> Any:
    """A window; or the file `output` for one input; or the folder, with `name` for the drawing."""
    from ..inference.outputs import drawing_paths, drawing_sink

    if output is None:
        return nullcontext(_window())
    if len(files) == 1 and output.suffix and not output.is_dir():
        paths = {str(files[0]): output}
    else:
        paths = {str(files[0]): output / name} if name else drawing_paths(files, output)
    check_not_inputs(paths.values(), files)
    return drawing_sink(paths)


def _window() -> Any:
    """A function that shows a result, and waits for a key unless it is a video's. Esc stops."""
    import numpy as np

    from ..inference.sources import opencv

    cv2 = opencv()
    no_window = DenseCapError("No window can be opened here. Pass --output FILE or --output DIR.")
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise no_window
    try:
        cv2.namedWindow("densecap_d2")
    except cv2.error as error:  # A headless build.
        raise no_window from error

    def show(result: Any) -> None:
        cv2.imshow("densecap_d2", np.asarray(result.draw())[:, :, ::-1])
        if cv2.waitKey(0 if result.frame is None else 1) == 27:
            raise KeyboardInterrupt

    return show
