"""A released path of decoders/lstm/locator.py."""

from .decoders.lstm.locator import *  # noqa: F403
