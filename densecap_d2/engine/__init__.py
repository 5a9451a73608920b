"""Training and evaluating a model: the trainer, its hooks, its optimiser and its datasets."""
