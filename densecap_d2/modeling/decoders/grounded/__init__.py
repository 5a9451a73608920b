"""The default model's decoder, which uses its detector to choose the objects in a caption."""
