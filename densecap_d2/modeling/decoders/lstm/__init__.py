"""The decoder of both papers."""

from .decoder import LSTMDecoder

__all__ = ["LSTMDecoder"]
