"""Finding duplicate pictures, including copies saved in another size, quality or format."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from tqdm import tqdm

from ...io.pictures import read_reduced

_SIDE = 16  # Pictures are compared as grey thumbnails with this many pixels per side.
_DECODED_PIXELS = 256 * 256
_TOLERANCE = 0.15  # How far each pixel of a copy's thumbnail may differ, in standard deviations.
# Added to the standard deviation, so that normalising does not amplify a plain picture's noise.
_NOISE = 4


def group_copies(paths: Sequence[str]) -> list[int]:
    """Return a group number for each path. Pictures that are near-duplicates share a number."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and most runs do not need it.
    from scipy.spatial import KDTree

    if not paths:
        return []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        each = tqdm(pool.map(_thumbnail, paths), "Looking for copies", len(paths), delay=2)
        thumbnails, rows = np.unique(list(each), axis=0, return_inverse=True)
    pairs = KDTree(thumbnails).query_pairs(_TOLERANCE, p=np.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(thumbnails),) * 2)
    _, groups = csgraph.connected_components(links, directed=False)
    return groups[rows.ravel()].tolist()


def _thumbnail(path: str) -> np.ndarray:
    grey = Image.fromarray(read_reduced(path, _DECODED_PIXELS).bgr).convert("L")
    values = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), np.float32).ravel()
    return (values - values.mean()) / (values.std() + _NOISE)
