"""From a model and a few labelled pictures to a better model, and a verdict on it."""
