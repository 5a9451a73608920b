"""The default model's parts, which tie names, scores and mentions to what a detector sees."""
