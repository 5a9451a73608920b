"""Weights on disk: finding, reading, checking and writing them. Nothing here builds a model."""

from .checkpointer import Checkpointer
from .locations import BEST, DEFAULT_MODEL, SHIPPED, find_model, local_path
from .model_file import ModelFile, model_config, save_model

__all__ = [
    "BEST",
    "DEFAULT_MODEL",
    "SHIPPED",
    "Checkpointer",
    "ModelFile",
    "find_model",
    "local_path",
    "model_config",
    "save_model",
]
