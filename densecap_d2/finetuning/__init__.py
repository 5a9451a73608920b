"""Fine-tuning a model on a few labelled pictures, and reporting whether it improved."""
