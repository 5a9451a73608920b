"""Describers, which write captions for named boxes. They do not know how those were found."""
