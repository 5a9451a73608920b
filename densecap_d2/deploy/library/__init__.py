"""The folder of photos that `serve --photos` indexes, searches and shows."""
