"""Checks on a config: which keys the user set, whether they have an effect, and their values."""
