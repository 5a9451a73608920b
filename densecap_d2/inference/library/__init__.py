"""The store of photos that have been indexed, so that a search need not run the model on them."""
