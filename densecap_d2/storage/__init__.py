"""What is known about files between runs: which is which, and which of them may be replaced."""
