"""Asking a pretrained vision-language model about parts of a picture. It knows no class names."""

from .network import LanguageModel
from .questions import Answer, Box, Question

__all__ = ["Answer", "Box", "LanguageModel", "Question"]
