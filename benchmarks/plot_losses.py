#!/usr/bin/env python
"""Plot the five losses of a training run, to compare them with those in docs/experiments.md."""

import json
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

LOSSES = {
    "loss_caption": "words",
    "loss_detection": "region score",
    "loss_box": "head's box",
    "loss_rpn_cls": "RPN's score",
    "loss_rpn_loc": "RPN's box",
}
SMOOTHED_OVER = 15  # Lines of the log, each of which is the median of 20 steps.


def plot_losses(metrics: Path) -> Figure:
    """Plot each loss as it was logged, with its weight applied, and its running mean."""
    lines = [
        row for row in map(json.loads, metrics.read_text().splitlines()) if "total_loss" in row
    ]
    # A resumed run logs some steps again, and the later line counts.
    rows = dict(sorted({row["iteration"]: row for row in lines}.items()))
    steps, window = np.array(list(rows)), min(SMOOTHED_OVER, len(rows))
    mean = np.ones(window) / window
    figure = Figure(figsize=(13, 2.8), layout="constrained")
    for panel, (name, meaning) in zip(figure.subplots(1, 5), LOSSES.items(), strict=True):
        values = np.array([row[name] for row in rows.values()])
        panel.plot(steps, values, color="lightgray")
        panel.plot(np.convolve(steps, mean, "valid"), np.convolve(values, mean, "valid"))
        panel.set(title=f"{name}: {meaning}", xlabel="step")
        panel.grid(True, alpha=0.3)
    return figure


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="training's OUTPUT_DIR")
    parser.add_argument("output", type=Path, help="the picture to write, such as losses.png")
    args = parser.parse_args()
    plot_losses(args.run / "metrics.json").savefig(args.output, dpi=90)
