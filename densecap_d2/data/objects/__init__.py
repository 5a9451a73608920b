"""A dataset's context objects, which COCG reads."""
