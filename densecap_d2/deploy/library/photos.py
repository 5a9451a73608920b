"""Searching the library, and reading its photos by the ids that a search gave out."""

import hmac
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import DenseCapError
from ...inference.captioner import DenseCaptioner
from ...inference.result import image_id_of
from ...inference.search import Hit, Query
from ...inference.sources import Picture, fail, read_still
from ...io.files import as_text
from ...io.identity import revision_of
from ...io.listing import LeftOut, Listing, OnError, Siblings
from ...structures import prediction_dicts
from ...visualization.report import to_jpeg
from ..answers import without_folders

_THUMBNAIL_SIDE = 512


class Photos:
    """Holds a folder of photos. A client learns only their ids, and their names within the folder.

    An id cannot be guessed, and holds until the server stops.
    """

    def __init__(self, folder: Path) -> None:
        """Raise if `folder` is not a folder with pictures."""
        self.folder = folder.expanduser().absolute()
        if self.folder.is_file():
            raise DenseCapError(f"{folder} is a file. Give --photos the folder that holds it.")
        errors: list[DenseCapError] = []
        if not next(self.listing(errors.append), None):
            empty = DenseCapError(f"{folder} holds no pictures. Check the path after --photos.")
            raise errors[0] if errors else empty
        self._secret = secrets.token_bytes(32)
        self._files: dict[str, Path] = {}  # The file for each id that has been given out.

    def listing(self, on_error: OnError = fail) -> Iterator[Siblings]:
        return Listing(on_error, LeftOut()).of_folder(self.folder)

    def search(self, captioner: DenseCaptioner, query: Query, phrase: str) -> list[dict[str, Any]]:
        """Return the hits among the photos that are indexed so far, as `schema.Hit` lays them out.

        No photo is decoded, and one that cannot be listed is left out.
        """
        errors: list[DenseCapError] = []  # The indexer reports these.
        try:
            hits = captioner.library.search(self.listing(errors.append), query, True, errors.append)
        except DenseCapError as error:
            raise DenseCapError(without_folders(str(error))) from None
        return [entry for hit in hits if (entry := self._entry(hit, phrase))]

    def __contains__(self, photo: str) -> bool:
        return photo in self._files

    def read(self, photo: str, max_pixels: int) -> Picture:
        """Read the photo with this id, and name it as an upload of its file would be named."""
        file = self._files[photo]
        try:
            return read_still(file, as_text(file.name), max_pixels)
        except DenseCapError:
            raise DenseCapError(
                f"{as_text(file.name)} has been moved, deleted or changed. Search again."
            ) from None

    def thumbnail(self, photo: str) -> bytes:
        """Return a small JPEG of the upright photo. It has none of the file's metadata."""
        return to_jpeg(self.read(photo, 4 * _THUMBNAIL_SIDE**2).bgr, _THUMBNAIL_SIDE, 85)

    def _entry(self, hit: Hit, phrase: str) -> dict[str, Any] | None:
        file = hit.picture
        try:
            revision = revision_of(file.stat())
        except OSError:
            return None
        # An edited photo gets a new id, since a browser keeps the old thumbnail.
        photo = hmac.digest(self._secret, ascii((file, revision)).encode(), "sha256")[:16].hex()
        self._files[photo] = file
        name = as_text(file.relative_to(self.folder).as_posix())
        (entry,) = prediction_dicts(image_id_of(name), name, [hit.box], [hit.score], [phrase])
        return entry | {"caption_score": hit.caption_score, "photo": photo, "size": hit.size}
