"""Datasets: readers -> records -> index -> catalog -> mapper.

Only `catalog` and `mapper` need PyTorch, so preparing and scoring start quickly.
"""
