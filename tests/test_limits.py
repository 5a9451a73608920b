import re

from helpers import ROOT

from densecap_d2.data import records
from densecap_d2.data.formats import pickles, rows, xml_files
from densecap_d2.inference.search import MAX_PHRASE_LENGTH
from densecap_d2.io import jsonio, pictures
from densecap_d2.modeling import options
from densecap_d2.structures import tiles


def test_the_docs_state_the_limits_of_the_code():
    stated = re.findall(r"\| (\d[^|]*) \|", (ROOT / "docs/limits.md").read_text())
    assert xml_files.MAX_BYTES == rows.MAX_BYTES
    assert stated == [
        f"{pictures.MAX_PIXELS // 10**6} million pixels",
        f"{pictures.MAX_JPEG_PIXELS // 10**6} million pixels",
        f"{pictures.MAX_ASPECT:,} times the other",
        f"{tiles.MAX_TILES}. Beyond {tiles.MAX_TILES} times its breadth it is not refused: the "
        "tiles get longer, less is found, and a warning says so",
        f"{records.MAX_REGIONS:,}",
        f"{records.MAX_CAPTION:,} characters",
        f"{jsonio.MAX_NAME:,} characters",
        f"{jsonio.MAX_BYTES // 2**30} GB, nested {jsonio.MAX_DEPTH} deep",
        f"{rows.MAX_BYTES // 2**30} GB",
        f"{pickles.MAX_BYTES // 2**20} MB, and {pickles.MAX_MEMORY // 2**30} GB in memory",
        f"{MAX_PHRASE_LENGTH} characters, of which SigLIP reads the first 60 tokens",
        f"{options.MAX_BEAM_SIZE}",
        f"{options.MAX_TOKENS:,}",
    ]
