"""The dense-captioning metric. Only `evaluator` needs PyTorch."""
