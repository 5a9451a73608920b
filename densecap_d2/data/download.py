"""Fetching Visual Genome from where its authors publish it."""

import hashlib
import shutil
import urllib.error
import urllib.request
import zipfile
from http.client import HTTPException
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
    """Download `url` to `file` unless that exists, resuming a partial download. Return `file`."""
    if file.exists():
        return file
    part = file.with_name(f"{file.name}.part")
    have = part.stat().st_size if part.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            have = have if response.status == 206 else 0  # A server may ignore the range.
            total = None if response.length is None else have + response.length
            bar = {"desc": file.name, "total": total, "initial": have}
            with (
                part.open("ab" if have else "wb") as raw,
                tqdm.wrapattr(raw, "write", **bar) as out,
            ):
                while chunk := response.read1(2**20):
                    out.write(chunk)
        if total not in (None, part.stat().st_size):
            raise ConnectionError("the connection closed early")
    except (urllib.error.URLError, HTTPException, ConnectionError, TimeoutError) as error:
        # The range starts beyond the end of the remote file, so start over.
        if have and getattr(error, "code", None) == 416:
            part.unlink()
            return download(url, file)
        raise DenseCapError(
            f"Cannot download {url} ({error}). Run the command again to go on from there, "
            f"or fetch the file yourself and save it as {file}."
        ) from error
    if file.suffix == ".zip" and not zipfile.is_zipfile(part):
        part.unlink()
        raise DenseCapError(
            f"{url} is not a zip archive. Fetch the file yourself and save it as {file}."
        )
    return part.replace(file)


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
