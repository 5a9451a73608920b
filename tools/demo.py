#!/usr/bin/env python
"""Caption pictures or a video, with the flags of Detectron2's own demo."""

from densecap_d2.cli.demo import main

if __name__ == "__main__":
    main()
