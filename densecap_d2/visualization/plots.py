"""AP by threshold, as in Figure 6 of the COCG paper."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..errors import DenseCapError, printable
from ..evaluation.protocols import IOU_THRESHOLDS, METEOR_THRESHOLDS
from ..io.files import atomic_write
from ..io.overwriting import publish
from .fonts import families_for


def plot_precisions(scores: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Plot AP against the METEOR threshold, with one panel for each IoU threshold.

    Args:
        scores: maps each line's name in the legend to the `values` of its `Score`.
        path: the file to write. Its ending chooses the format.
    """
    figure = Figure(figsize=(14, 3.4), layout="constrained")
    if (kind := path.suffix.lower()[1:]) not in figure.canvas.get_supported_filetypes():
        raise DenseCapError(f"{path}: cannot tell a picture format. End it in .png, .pdf or .svg.")
    panels = figure.subplots(1, len(IOU_THRESHOLDS), sharey=True)
    for name, score in scores.items():
        label = f"{printable(name)}: mAP {score['mAP']:.2f}".replace("$", r"\$")
        for panel, iou, row in zip(panels, IOU_THRESHOLDS, np.array(score["ap"]), strict=True):
            panel.plot(METEOR_THRESHOLDS, row, marker="o", label=label)
            panel.set(title=f"IoU {iou}", xlabel="METEOR threshold")
            panel.grid(True, alpha=0.3)
        figure.suptitle("protocol {protocol}, split {split}, {images} images".format(**score))
    panels[0].set(ylabel="AP (%)", ylim=(0, None))
    font = {"size": "small", "family": families_for(scores)}
    figure.legend(handles=panels[0].lines, loc="outside lower center", prop=font)
    with atomic_write(path, publish) as file:
        figure.savefig(file, format=kind, dpi=110)
