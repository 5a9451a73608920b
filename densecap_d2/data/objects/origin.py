"""Recording which detector and pictures an objects.json was made from, in objects.json.origin."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from ...errors import DenseCapError
from ...io.files import digest, write_json
from ...io.identity import identity_of
from ...io.pictures import inspect_picture
from ...structures import ImageId
from ..prepare.index import Index

logger = logging.getLogger(__name__)

FORMAT = 2


@dataclass
class Origin:
    """The detector and the pictures from which an objects.json was made."""

    detector: str
    chosen: bool  # Whether the user ran `detect-objects`. If not, training made the file.
    pictures: dict[str, str]  # The result of `stamp_pictures`.

    @classmethod
    def of(cls, objects: Path) -> "Origin | None":
        """Read the origin of the objects.json at `objects`.

        Return None if the origin is missing or damaged, or if the objects were edited since.
        """
        file = origin_file(objects)
        if not (objects.is_file() and file.is_file()):
            return None
        try:
            record = json.loads(file.read_bytes())
            if record["format"] > FORMAT:
                raise DenseCapError(f"{file} is of a newer release. Upgrade densecap_d2.")
            if record["objects"] != identity_of(objects):
                return None
            pictures = dict(record["pictures"])
            if record["format"] == 1:  # Format 1 paired each stamp with a hash of size and date.
                pictures = {key: stamp for key, (_, stamp) in pictures.items()}
            return cls(record["detector"], record["chosen"], pictures)
        except (AttributeError, KeyError, TypeError, ValueError):
            logger.warning("%s is damaged, so %s cannot be checked for age.", file, objects.name)
            return None

    def save_beside(self, objects: Path) -> None:
        if objects.is_file():
            record = {"format": FORMAT, "objects": identity_of(objects), **vars(self)}
            write_json(origin_file(objects), record)

    def outdated(self, index: Index) -> set[ImageId]:
        """Return the ids of the images whose pictures are new or have changed."""
        now, ids = stamp_pictures(index), (image.id for image, _ in index.with_pictures())
        return {i for i in ids if now[str(i)] != self.pictures.get(str(i))}


def origin_file(objects: Path) -> Path:
    return objects.with_name(objects.name + ".origin")


def stamp_pictures(index: Index) -> dict[str, str]:
    """Return each picture's "stamp", a hash of its bytes and labelled size, by image id as text."""
    return {str(i.id): _stamp(path, (i.width, i.height)) for i, path in index.with_pictures()}


def stamp_of_file(picture: Path) -> str:
    """Return a hash of a picture's bytes and upright size, or "" if it cannot be read.

    The hash can be compared with those in `Origin.pictures`.
    """
    try:
        return _stamp(picture, inspect_picture(picture)[1])
    except DenseCapError:  # The error is reported later, when the picture is read.
        return ""


def _stamp(picture: str | Path, frame: tuple[int, int]) -> str:
    return digest(frame, identity_of(picture))
