"""Training, and the files that hold models."""
