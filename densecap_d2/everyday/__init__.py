"""The shipped models for everyday photos. Importing this package registers their backbones.

They build on the papers' parts in `modeling`, which explains the letters in shapes. Here C is also
the size of SigLIP's embeddings, and E that of OWL-ViT's. Start with meta_arch.py.

These terms have a special meaning in this package:

    name      a class label, such as "fire hydrant", from a list that is saved with the model
    kind      a group of names that count as one class, such as "person" for "man" and "woman"
    taught    a taught name was added by fine-tuning, and its embedding is learned from its boxes
    template  a caption with slots for its names: "a red <name> on the <other>"
    mention   an object that a caption names besides its subject, such as the table in "a cup on
              the table"
"""

from .backbones import neck
from .meta_arch import EverydayRCNN

__all__ = ["EverydayRCNN", "neck"]
