"""Running `predict` and `search` over many files, and writing the results."""
