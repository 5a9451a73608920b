"""Preparing a dataset: finding its labels and pictures, checking them, and writing its index."""
