#!/usr/bin/env python
"""Train or evaluate a dense-captioning model, exactly as `densecap-d2 train` does."""

import sys

from densecap_d2.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
