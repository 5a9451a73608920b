"""Backbones. Importing this package registers them with Detectron2.

A backbone's trunk is its pretrained part: its `bottom_up` if it has one, or else all of it.
Training reads these optional attributes of a trunk:

    pixels            the normalisation (`Pixels`) that the trunk needs, regardless of the config
    imagenet_weights  the timm name, file or URL to load if MODEL.BACKBONE.WEIGHTS is "imagenet"
    file_pixels       the normalisation for weights from a PyTorch file (default: torchvision's)
    rename(state)     converts the keys of a pretrained state dict to the trunk's own
    brings_fc         whether the pretrained weights include fc6 and fc7 for the ROI head
    frozen_state()    returns weights outside the state dict, which the feature cache also hashes
"""

from . import timm, vgg

__all__ = ["timm", "vgg"]
