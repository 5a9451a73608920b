"""The default model's head, which names each box from its detector's evidence before scoring it."""
