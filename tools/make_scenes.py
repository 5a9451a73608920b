#!/usr/bin/env python
"""Write a small generated dataset of coloured shapes, for configs/cocg_scenes.yaml."""

from argparse import ArgumentParser
from pathlib import Path

from densecap_d2.data.scenes import write_scenes

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--images", type=int, default=2000, help="for training (default: 2000)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if any(args.folder.glob("*")):
        parser.error(f"{args.folder} is not empty. Name a new folder.")
    write_scenes(args.folder, train=args.images, seed=args.seed)
