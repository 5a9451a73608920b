"""Loading datasets, from label files to the model's inputs.

The readers in `formats` parse label files into `Record`s. `prepare` checks those and caches them on
disk as an `Index`. `catalog` registers the index with Detectron2, and `mapper` turns its dataset
dicts into model inputs. `formats` and `prepare` do not need PyTorch, so preparing and scoring start
quickly.

An "image" is an entry in a dataset's labels, and a "picture" is the file that it refers to.
An image's "frame" is the (width, height) of the coordinate system that its boxes are in.
A picture's "identity" is a hash of its bytes.
"""
