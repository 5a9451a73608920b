"""The `general` model's decoder, which picks a class name and writes a phrase around it."""
