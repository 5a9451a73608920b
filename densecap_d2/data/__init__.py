"""Datasets: readers -> records -> index -> catalog -> mapper.

Only `catalog` and `mapper` need PyTorch, so preparing and scoring start quickly.

An "image" is an entry in a dataset's labels, and a "picture" is the file that it refers to.
A "frame" is the width and height in which an image's boxes are measured.
A picture's "identity" is a digest of its bytes.
"""
