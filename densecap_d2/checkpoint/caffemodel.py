"""Reading the weights in a .caffemodel, which is a protocol buffer, without Caffe."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import DenseCapError

# Field numbers in caffe.proto: a net's layers, and in those the name and the blobs. Older files,
# such as the ImageNet VGG-16, use the second set.
_LAYER_FIELDS = ((100, 1, 7), (2, 4, 6))
_BLOB_DATA, _BLOB_SHAPE, _OLD_BLOB_SHAPE = 5, 7, (1, 2, 3, 4)


def read_caffemodel(path: Path) -> dict[str, list[Tensor]]:
    """Read a .caffemodel, and return each layer's weight blobs by the layer's name.

    Layers without weights are left out.
    """
    if not path.is_file():
        raise DenseCapError(f"{path}: no such file. Give the path of a .caffemodel.")
    try:
        net = _fields(memoryview(path.read_bytes()))
        layers = {}
        for layer_field, name_field, blob_field in _LAYER_FIELDS:
            for layer in map(_fields, net[layer_field]):
                if layer[blob_field]:
                    layers[str(layer[name_field][0], "utf-8")] = list(map(_blob, layer[blob_field]))
        if not layers:
            raise ValueError("no layer has weights")
    except (IndexError, TypeError, ValueError) as error:
        raise DenseCapError(
            f"{path} is cut short, or is not a Caffe model. Download the .caffemodel again."
        ) from error
    return layers


def _blob(message: memoryview) -> Tensor:
    blob = _fields(message)
    if blob[_BLOB_SHAPE]:
        packed, shape = _fields(blob[_BLOB_SHAPE][0])[1][0], []
        while len(packed):
            size, packed = _varint(packed)
            shape.append(size)
    else:
        shape = [blob[field][0] for field in _OLD_BLOB_SHAPE]
    values = np.concatenate([np.frombuffer(part, "<f4") for part in blob[_BLOB_DATA]])
    return torch.from_numpy(values.reshape(shape))


def _fields(message: memoryview) -> dict[int, list]:
    """Parse a protobuf message into a list of values for each field number.

    A varint field gives integers, and any other field gives its raw bytes.
    """
    fields: dict[int, list] = defaultdict(list)
    while len(message):
        key, message = _varint(message)
        number, kind = key >> 3, key & 7
        if kind in (0, 2):  # A varint, or the length of the bytes that follow.
            size, message = _varint(message)
        elif kind in (1, 5):
            size = 8 if kind == 1 else 4
        else:
            raise ValueError(f"unknown wire type {kind}")
        if number == 0 or (kind != 0 and size > len(message)):
            raise ValueError("the message is cut short")
        fields[number].append(message[:size] if kind else size)
        message = message[size:] if kind else message
    return fields


def _varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for i in range(10):
        value |= (data[i] & 0x7F) << 7 * i
        if data[i] < 0x80:
            return value, data[i + 1 :]
    raise ValueError("an integer is too long")
