"""What an objects.json was made from. It is kept beside that file, which stays a plain list."""

import json
import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..errors import DenseCapError
from ..files import digest, digest_of_file, write_json
from ..structures import ImageId
from .index import Index
from .pictures import inspect_picture

logger = logging.getLogger(__name__)

FORMAT = 1


class Stamp(NamedTuple):
    """Digests of a picture, in the frame of its labels."""

    quick: str  # Of its size and time. While that is the same, the file need not be read.
    content: str  # Of its bytes, so that a copy of a dataset is not out of date.


@dataclass
class Origin:
    detector: str
    chosen: bool  # Whether the user ran `detect-objects`. If not, training made the file.
    pictures: dict[str, Stamp]  # By image id.

    @classmethod
    def of(cls, objects: Path) -> "Origin | None":
        """None for a file that has no record, or that was replaced or edited since."""
        file = origin_file(objects)
        if not (objects.is_file() and file.is_file()):
            return None
        try:
            record = json.loads(file.read_bytes())
            if record["format"] > FORMAT:
                raise DenseCapError(f"{file} is of a newer release. Upgrade densecap_d2.")
            if record["objects"] != _content(objects):
                return None
            pictures = {key: Stamp(*stamp) for key, stamp in record["pictures"].items()}
            return cls(record["detector"], record["chosen"], pictures)
        except (AttributeError, KeyError, TypeError, ValueError):
            logger.warning("%s is damaged, so %s cannot be checked for age.", file, objects.name)
            return None

    def save_beside(self, objects: Path) -> None:
        if objects.is_file():
            record = {"format": FORMAT, "objects": _content(objects), **vars(self)}
            write_json(origin_file(objects), record)

    def outdated(self, index: Index) -> set[ImageId]:
        """The images whose pictures are new or have changed."""
        now = stamp_pictures(index, self)
        then = {key: stamp.content for key, stamp in self.pictures.items()}
        ids = (image.id for image, _ in index.with_pictures())
        return {i for i in ids if now[str(i)].content != then.get(str(i))}

    def is_of_another(self, image_id: ImageId, picture: Path) -> bool:
        """Whether the objects of that id were found in another picture, or at another size."""
        if (stamp := self.pictures.get(str(image_id))) is None:
            return False
        try:
            _, size = inspect_picture(picture)
        except DenseCapError:  # It is for the picture's reader to say so.
            return False
        return stamp.content != digest(size, _content(picture))


def origin_file(objects: Path) -> Path:
    return objects.with_name(objects.name + ".origin")


def stamp_pictures(index: Index, earlier: Origin | None) -> dict[str, Stamp]:
    stamps = {}
    for image, path in index.with_pictures():
        key, frame, stat = str(image.id), (image.width, image.height), Path(path).stat()
        quick = digest(frame, Path(path).name, stat.st_size, stat.st_mtime_ns)
        if earlier and key in earlier.pictures and earlier.pictures[key].quick == quick:
            stamps[key] = earlier.pictures[key]
        else:
            stamps[key] = Stamp(quick, digest(frame, _content(Path(path))))
    return stamps


def _content(file: Path) -> str:
    stat = file.stat()
    return _hash(file, stat.st_ino, stat.st_size, stat.st_ctime_ns)


@cache
def _hash(file: Path, *version: int) -> str:
    return digest_of_file(file)
