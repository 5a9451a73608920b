"""The default model's decoder, which ties names and mentions to what its detector sees."""
