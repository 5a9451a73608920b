"""Caption pictures or a video, with the flags of Detectron2's own demo."""

import os
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..errors import DenseCapError
from . import execute
from .arguments import positive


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
    add("--opts", nargs=REMAINDER, default=[], help="config overrides, such as MODEL.WEIGHTS FILE")
    execute(run, parser.parse_args())


def run(args: Namespace) -> None:
    from ..config import load_config, override
    from ..engine.model_file import STARTER, find_model, read_config
    from ..files import check_not_inputs
    from ..inference import outputs, sources
    from ..inference.captioner import DenseCaptioner
    from .batch import Batch, printer

    if args.config_file:
        cfg = load_config(args.config_file, args.opts)
    else:
        weights = dict(zip(args.opts[::2], args.opts[1::2], strict=False)).get("MODEL.WEIGHTS")
        cfg = read_config(model := find_model(weights or STARTER))
        override(cfg, [*args.opts, "MODEL.WEIGHTS", str(model)])

    inputs: Any
    if args.webcam:
        inputs, files, write, skip = (
            sources.read_video(0, args.frame_stride),
            [],
            outputs.write_all,
            sources.fail,
        )
        names = [Path("camera 0")]
    else:
        batch = Batch(args.input or [args.video_input], args.output)
        inputs = files = names = batch.files
        write, skip = batch.write, batch.skip

    if args.output is None:
        sink: Any = nullcontext(_window())
    else:
        if len(names) == 1 and args.output.suffix and not args.output.is_dir():
            paths = {str(names[0]): args.output}
        else:
            paths = outputs.drawing_paths(files, args.output) or {
                "camera 0": args.output / "camera.mp4"
            }
        check_not_inputs(paths.values(), files)
        sink = outputs.drawing_sink(paths)
    results = DenseCaptioner(cfg).describe_all(
        inputs,
        batch_size=1,
        frame_stride=args.frame_stride,
        on_error=skip,
        score_thresh=args.confidence_threshold,
    )
    write(results, [printer(), sink])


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
