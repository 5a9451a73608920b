"""Finding fonts that have the letters of a text."""

import logging
import os
import unicodedata
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font

from ..errors import DenseCapError, first_line

logger = logging.getLogger(__name__)

VARIABLE = "DENSECAP_FONT"


def families_for(texts: Iterable[str]) -> list[str]:
    """Return a list of font families that together cover the characters of `texts`.

    The font in $DENSECAP_FONT comes first, then Matplotlib's defaults, then any system fonts that
    are needed. Added fonts are registered with Matplotlib. A script that no font covers gets one
    warning.
    """
    chosen = [_add_chosen(file)] if (file := os.getenv(VARIABLE)) else []
    families = [*chosen, *rcParams["font.family"]]
    missing = {c for text in texts for c in text if unicodedata.category(c)[0] not in "CZ"}
    for family in families:
        missing -= _letters(font_manager.findfont(font_manager.FontProperties([family])))
    for file in _installed() if missing else ():
        if found := missing & _letters(file):
            families.append(_add(file))
            if not (missing := missing - found):
                break
    for script in sorted({unicodedata.name(c, "unnamed").split()[0] for c in missing}):
        _warn_once(script)
    return families


@cache
def _installed() -> list[str]:
    """List the system's fonts, plain sans-serif first. Matplotlib's cache lacks new ones."""
    return sorted(
        font_manager.findSystemFonts(),
        key=lambda file: ("Sans" not in file, "Regular" not in file, len(file), file),
    )


@cache
def _letters(file: str) -> frozenset[str]:
    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(map(chr, font.get_charmap()) if font.scalable else ())


@cache
def _add(file: str) -> str:
    """Register the font file with Matplotlib, and return its family name."""
    font_manager.fontManager.addfont(file)
    return FT2Font(file).family_name


def _add_chosen(file: str) -> str:
    try:
        return _add(file)
    except (OSError, RuntimeError) as error:
        raise DenseCapError(
            f"{VARIABLE} is {file}, which cannot be read as a font ({first_line(error)}). "
            "Set it to a .ttf or .otf file."
        ) from error


@cache
def _warn_once(script: str) -> None:
    logger.warning(
        "No installed font has the %s letters of a caption, so they are drawn as boxes. Install "
        "one, such as a Noto font, or set %s to a .ttf or .otf file.",
        script,
        VARIABLE,
    )
