"""The general model's decoder, which names a region and then words a phrase around the name."""
