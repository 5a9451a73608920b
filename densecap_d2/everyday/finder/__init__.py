"""Finders, which give boxes their scores, class names and embeddings. They write no captions."""
