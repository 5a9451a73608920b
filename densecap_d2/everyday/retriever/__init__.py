"""Retrievers, which score stored regions against the phrase of a search."""
