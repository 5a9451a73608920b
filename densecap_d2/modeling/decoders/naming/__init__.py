"""The general model's decoder, which names a region and then writes a phrase around it."""
