"""Finding each input's context objects in the file of `predict --objects`."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...data.objects.objects_file import NO_OBJECTS, read_objects
from ...data.objects.origin import Origin, stamp_of_file
from ...errors import DenseCapError
from ...io.files import as_text
from ...structures import ImageId, Regions
from ..result import image_id_of

logger = logging.getLogger(__name__)


def read_given_objects(file: Path, pictures: Iterable[Path]) -> dict[str, Regions | None]:
    """Read the context objects of each input from an objects.json.

    A file that `detect-objects` wrote is matched to the pictures by their contents. In any other
    file, an image id must be the end of one input's path, or the stem of only one input.

    Returns:
        The objects of each picture, keyed by `str(picture)`. The value is None if the file is out
        of date for that picture, so that the model's detector must run.
    """
    objects, origin = read_objects(file), Origin.of(file)
    if origin:
        return _by_identity(file, objects, origin, pictures)
    if objects and max(regions.boxes.max() for regions in objects.values()) <= 2:
        raise DenseCapError(
            f"{file}: its boxes seem to be in fractions. Write each bbox as x, y, width, height in "
            "its picture's pixels."
        )
    ids = {str(picture): _id_among(objects, picture) for picture in pictures}
    claims = defaultdict(list)
    for name, image_id in ids.items():
        claims[image_id].append(name)
    if bare := claims.pop(None, []):
        logger.warning(
            "%s has no objects for %d inputs, such as %s. It is matched by file stem.",
            *(file, len(bare), bare[0]),
        )
    for image_id, names in claims.items():
        if len(names) > 1:
            raise DenseCapError(
                f"{file} has objects for {image_id}, which could be {names[0]} or {names[1]}. "
                "Give each picture's path as its image_id."
            )
    return {name: NO_OBJECTS if i is None else objects[i] for name, i in ids.items()}


def _by_identity(
    file: Path, objects: dict[ImageId, Regions], origin: Origin, pictures: Iterable[Path]
) -> dict[str, Regions | None]:
    by_id = {str(image_id): regions for image_id, regions in objects.items()}
    by_stamp = {stamp: by_id.get(key, NO_OBJECTS) for key, stamp in origin.pictures.items()}
    found = {str(picture): by_stamp.get(stamp_of_file(picture)) for picture in pictures}
    if unknown := [name for name, regions in found.items() if regions is None]:
        logger.warning(
            "%s is out of date for %d inputs, such as %s, and is not used for those. "
            "To make it anew, run `densecap-d2 detect-objects`.",
            *(file, len(unknown), unknown[0]),
        )
    return found


def _id_among(objects: dict[ImageId, Regions], picture: Path) -> ImageId | None:
    parts = Path(as_text(str(picture.absolute()))).parts
    endings = (Path(*parts[start:]).as_posix() for start in range(len(parts)))
    return next((i for i in (*endings, image_id_of(picture)) if i in objects), None)
