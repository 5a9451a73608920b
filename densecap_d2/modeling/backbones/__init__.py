"""Backbones. Importing this package registers them with Detectron2.

A backbone's trunk is its pretrained part: its `bottom_up` if it has one, or else all of it.
Training asks a trunk for these attributes, each of which it may lack:

    pixels            the `Pixels` that it always needs
    imagenet_weights  what MODEL.BACKBONE.WEIGHTS "imagenet" stands for: a timm name, file or URL
    file_pixels       the `Pixels` of weights from a PyTorch file, if not torchvision's
    rename(state)     those weights under its own names
    brings_fc         whether they also hold fc6 and fc7
    frozen_state()    weights outside its state dict, by which the feature cache must know it
"""

from . import neck, timm, vgg

__all__ = ["neck", "timm", "vgg"]
