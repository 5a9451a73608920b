"""Hashing what decides a run's results, so that a journal goes on only with the same settings."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from ....checkpoint import model_config
from ....checkpoint.hub import hub_file, pinned
from ....checkpoint.locations import SCHEME, borrowing_config, local_path
from ....io.files import digest, digest_of_file
from ....io.identity import identity_of
from ..job import Job

# A shipped model counts as the file in which its predictions were first released, since a release
# may store the same model in other bytes. Delete a model's entry when its predictions change.
FIRST_FILES = {
    "general": "ca1546a579e8eb56",
    "starter": "6e8193a72a6184b6",
}
_COMMIT = re.compile(r"[0-9a-f]{40}")


class Settings(NamedTuple):
    """What a journal's lines may have under "settings"."""

    current: str  # The hash of this run.
    may_mix: bool  # Whether earlier lines may have any other hash.


def settings_of(args: Namespace, model: Path, job: Job) -> Settings:
    """Hash the model, the given boxes and objects, the options and the overrides.

    Options that are None, the device and the batch size are left out. So is the model's config,
    but for the language model, whose weights are not in the model's file.
    """
    files = [_weights(model), *(f and digest_of_file(f) for f in (args.boxes, args.objects))]
    options = sorted((name, value) for name, value in job.options.items() if value is not None)
    overrides = dict(zip(job.overrides[::2], job.overrides[1::2], strict=False))
    overrides.pop("MODEL.DEVICE", None)
    # This model shares its weights with another, so the file's hash does not identify it.
    if config := borrowing_config(args.model or ""):
        overrides["config"] = config
    basic = digest(files, options + sorted(overrides.items()), job.frame_stride)
    cfg = model_config(args.model, job.overrides)
    if cfg.MODEL.DENSECAP.DECODER.NAME != "LanguageModelDecoder":
        return Settings(basic, args.mix)
    return Settings(digest(basic, _language_model(cfg.MODEL.DENSECAP.LANGUAGE_MODEL)), args.mix)


def _weights(file: Path) -> str:
    shipped = {identity_of(local_path(SCHEME + name)): first for name, first in FIRST_FILES.items()}
    identity = identity_of(file)
    return shipped.get(identity, identity)


def _language_model(options: Any) -> list[str]:
    """Return the language model's commit or the hashes of its folder's files, and its prompts."""
    name, revision = options.NAME, pinned(options.NAME, options.REVISION)
    if Path(name).is_dir():
        contents = [identity_of(f) for f in sorted(Path(name).glob("[!.]*")) if f.is_file()]
    elif _COMMIT.fullmatch(revision):
        contents = [name, revision]
    else:  # The hub's cache keeps a branch's files in a folder that is named after their commit.
        file = hub_file(name, "config.json", "MODEL.DENSECAP.LANGUAGE_MODEL.NAME", revision)
        contents = [name, Path(file).parent.name]
    return [*contents, options.PROMPT, options.PICTURE_PROMPT]
