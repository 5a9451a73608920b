"""A released path of decoders/lstm/entry.py."""

from .decoders.lstm.entry import *  # noqa: F403
