"""Fetching Visual Genome from where its authors publish it."""

import hashlib
import shutil
import time
import urllib.error
import urllib.request
import zipfile
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path

from tqdm import tqdm

from ..errors import DenseCapError
from .formats.visual_genome import IMAGES, REGIONS, download_name, find_file
from .prepare.source import visual_genome_parquet

ANNOTATIONS_URL = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset"
PICTURES_URL = "https://cs.stanford.edu/people/rak248/VG_100K_2"
SPLITS_URL = "https://raw.githubusercontent.com/jcjohnson/densecap/7c32170f134805debe638806ecb0a22bbcd58c5f/info"
SPLITS_FILE = "densecap_splits.json"
SPLITS_SHA256 = "b8994337972228a57a401f63c5cc7f10b13f4b87261483222185968ef04f4742"
PICTURE_ARCHIVES = {"images.zip": "VG_100K", "images2.zip": "VG_100K_2"}
TIMEOUT = 60
_TRIES = 4  # A download fails once so many connections in a row have brought it no further.
_DROPPED = (ConnectionResetError, ConnectionAbortedError, IncompleteRead, TimeoutError)


def download_visual_genome(root: Path, version: str, mirror: str | None = None) -> None:
    """Download and unpack the files of Visual Genome that are missing from `root`.

    Args:
        root: The dataset's folder, which is created if needed.
        version: "1.0", or a later version, which gets the files of 1.2.
        mirror: A base URL that serves all the files, to use in place of the official ones.
    """
    if mirror and not mirror.startswith(("http://", "https://")):
        raise DenseCapError(f"The mirror {mirror} is no web address. Start it with https://.")
    root.mkdir(parents=True, exist_ok=True)

    def fetch(base: str, name: str) -> Path:
        return download(f"{(mirror or base).rstrip('/')}/{name}", root / name)

    splits = fetch(SPLITS_URL, SPLITS_FILE)
    if hashlib.sha256(splits.read_bytes()).hexdigest() != SPLITS_SHA256:
        raise DenseCapError(
            f"{splits} is not the published splits file: its SHA-256 differs. "
            "Move it away, and run the command again."
        )
    if not find_file(root, REGIONS, version) and visual_genome_parquet(root, version):
        return  # The Parquet files include the regions, image sizes and pictures.
    for kind in (REGIONS, IMAGES):
        if not find_file(root, kind, version):
            fetch(ANNOTATIONS_URL, download_name(kind, version))
    merged = any((root / "images").glob("*")) or any(root.glob("*.jpg"))
    for name, folder in PICTURE_ARCHIVES.items():
        if not merged and not (root / folder).is_dir():
            was_there = (root / name).exists()
            _unpack(fetch(PICTURES_URL, name), root / folder)
            if not was_there:
                (root / name).unlink()


def download(url: str, file: Path) -> Path:
    """Download `url` to `file` unless that exists, and return `file`.

    It goes on from where an earlier run, or a dropped connection, left off.
    """
    if file.exists():
        return file
    part = file.with_name(f"{file.name}.part")
    furthest, failures = _size(part), 0
    while True:
        try:
            _complete(url, part)
            break
        except (urllib.error.URLError, HTTPException, ConnectionError, TimeoutError) as error:
            failures = 0 if _size(part) > furthest else failures + 1
            furthest = max(furthest, _size(part))
            if failures == _TRIES or not isinstance(getattr(error, "reason", error), _DROPPED):
                raise DenseCapError(
                    f"Cannot download {url} ({error}). Run the command again to go on from there, "
                    f"or fetch the file yourself and save it as {file}."
                ) from error
            time.sleep(failures)
    if file.suffix == ".zip" and not zipfile.is_zipfile(part):
        part.unlink()
        raise DenseCapError(
            f"{url} is not a zip archive. Fetch the file yourself and save it as {file}."
        )
    return part.replace(file)


def _complete(url: str, part: Path) -> None:
    """Append to `part` what it lacks of the file at `url`."""
    have = _size(part)
    response = _open_from(url, have)
    if response is None:  # The remote file has no byte beyond those of `part`.
        if last_byte := _open_from(url, have - 1):
            last_byte.close()
            return
        part.unlink()  # It is longer than the remote file, and so is of another one.
        _complete(url, part)
        return
    with response:
        if response.status != 206:  # A server may ignore the range.
            if have and response.length == have:
                return
            have = 0
        total = None if response.length is None else have + response.length
        bar = {"desc": part.stem, "total": total, "initial": have}
        with part.open("ab" if have else "wb") as raw, tqdm.wrapattr(raw, "write", **bar) as out:
            while chunk := response.read1(2**20):
                out.write(chunk)
    if total not in (None, _size(part)):
        raise ConnectionResetError("the connection closed early")


def _open_from(url: str, start: int) -> HTTPResponse | None:
    """Request a file from this byte on. Return None if the server says that it ends before that."""
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        return urllib.request.urlopen(request, timeout=TIMEOUT)
    except urllib.error.HTTPError as error:
        if start and error.code == 416:
            return None
        raise


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _unpack(archive: Path, folder: Path) -> None:
    """Unzip the archive's photos into a folder, which appears only when it is complete."""
    draft = folder.with_name(f".{folder.name}.part")
    draft.mkdir(exist_ok=True)
    try:
        with zipfile.ZipFile(archive) as pictures:
            names = [name for name in pictures.namelist() if name.lower().endswith(".jpg")]
            names = [name for name in names if not Path(name).name.startswith("._")]
            for name in tqdm(names, f"Unpacking {archive.name}", unit=" pictures"):
                with pictures.open(name) as source, (draft / Path(name).name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except zipfile.BadZipFile as error:
        raise DenseCapError(
            f"{archive} is damaged. Delete it, and run the command again."
        ) from error
    draft.rename(folder)
