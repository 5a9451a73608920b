"""A dataset's context objects: the detected boxes that the COCG model uses as caption context."""
