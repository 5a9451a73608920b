"""Caption pictures or a video, with the flags of Detectron2's own demo."""

import os
import sys
from argparse import REMAINDER, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..errors import DenseCapError
from ..io.files import check_not_inputs
from . import execute
from .arguments import Parser, add_imports, positive


def main() -> None:
    parser = Parser(description=__doc__)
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
    from ..checkpoint import model_config
    from ..inference import sources
    from ..inference.batch import outputs
    from ..inference.batch.inputs import Batch, printer
    from ..inference.captioner import DenseCaptioner
    from ..io import video
    from ..settings.reading import load_config

    if args.config_file:
        cfg = load_config(args.config_file, args.opts)
    else:
        pairs = list(zip(args.opts[::2], args.opts[1::2], strict=False))
        others = [part for pair in pairs if pair[0] != "MODEL.WEIGHTS" for part in pair]
        cfg = model_config(dict(pairs).get("MODEL.WEIGHTS"), others + args.opts[2 * len(pairs) :])

    captioner = DenseCaptioner(cfg, args.opts[::2])
    options: dict[str, Any] = {"batch_size": 1, "score_thresh": args.confidence_threshold}
    read = [Path(name) for name in (args.config_file, captioner.cfg.MODEL.WEIGHTS) if name]
    prints = printer(is_all_there_is=not args.output)
    if args.webcam:
        camera = video.read_camera(0, args.frame_stride)
        frames: Any = (sources.Picture(f.bgr, "camera", f.number, f.fps) for f in camera)
        sink = _sink(args.output, [Path("camera")], read, name="camera.mp4")
        # Ctrl-C is the normal way to end a recording, so the video is passed as an ordinary sink,
        # which is finished and kept. Passed as `drawings`, it would be discarded.
        outputs.write_all(captioner.describe_all(frames, **options), [prints, sink])
    else:
        batch = Batch(args.input or [args.video_input], args.output)
        files = list(batch.files)
        if _is_one_file(args.output, files):
            batch.new_folder = None
        options |= {"frame_stride": args.frame_stride, "on_error": batch.skip}
        sink = _sink(args.output, files, read)
        batch.write(captioner.describe_all(files, **options), [prints], sink)


def _is_one_file(output: Path | None, files: list[Path]) -> bool:
    return bool(output and len(files) == 1 and output.suffix and not output.is_dir())


def _sink(output: Path | None, files: list[Path], read: list[Path], name: str = "") -> Any:
    """Return a sink that shows results in a window, or draws them to `output`.

    Args:
        output: a file or a folder, or None for a window.
        files: the input pictures or videos.
        read: other files that the run reads, which must not be overwritten either.
        name: the drawing's file name if `output` is a folder. The default follows the input's.
    """
    from ..inference.batch.drawings import drawing_paths, drawing_sink

    if output is None:
        return nullcontext(_window())
    if _is_one_file(output, files):
        paths = {str(files[0]): output}
    else:
        paths = {str(files[0]): output / name} if name else drawing_paths(files, output)
    check_not_inputs(paths.values(), [*files, *read])
    return drawing_sink(paths)


def _window() -> Any:
    """Open a window, and return a function that shows a result in it.

    The function waits for a key after a still picture. Escape raises `KeyboardInterrupt`.
    """
    import numpy as np

    from ..io.video import opencv

    cv2 = opencv()
    no_window = DenseCapError("No window can be opened here. Pass --output FILE or --output DIR.")
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise no_window
    try:
        cv2.namedWindow("densecap_d2")
    except cv2.error as error:  # OpenCV was built without a GUI.
        raise no_window from error

    def show(result: Any) -> None:
        cv2.imshow("densecap_d2", np.asarray(result.draw())[:, :, ::-1])
        if cv2.waitKey(0 if result.frame is None else 1) == 27:
            raise KeyboardInterrupt

    return show
