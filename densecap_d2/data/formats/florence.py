"""Florence-2's JSON Lines: {image, prefix, suffix}, with boxes as <loc_N> tokens after a phrase."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..jsonio import expecting, read_lines, to_name, to_text
from ..records import Record, check_region_count
from .reading import Reading
from .shapes import around_points

BINS = 1000
_LAYOUT = 'like {"image": "1.jpg", "suffix": "a dog<loc_100><loc_200><loc_500><loc_600>"}'


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for number, entry in read_lines(file):
        with expecting(file, f"entry {number}", _LAYOUT):
            record = Record(to_name(entry["image"]), relative=True)
            task, answer = to_text(entry.get("prefix")), to_text(entry["suffix"])
            if "<loc_" not in answer:  # The task may give the box, and ask for its text.
                answer += "".join(re.findall(r"<loc_\d+>", task))
            numbers = 8 if "OCR_WITH_REGION" in task else 4  # Text has four corners.
            check_region_count(file, record.file_name, answer.count("<loc_") // numbers)
            for phrase, tokens in _split(answer):
                values = [(int(bin_) + 0.5) / BINS for bin_ in re.findall(r"\d+", tokens)]
                if len(values) % numbers or max(values) > 1:
                    raise ValueError(f"{tokens:.60} is not groups of {numbers} bins below {BINS}")
                for start in range(0, len(values), numbers):
                    corners = values[start : start + numbers]
                    box = around_points(zip(corners[::2], corners[1::2], strict=True))
                    record.regions += reading.regions(box, {"phrase": phrase.strip()})
        if record.regions:
            yield record
        else:
            reading.report.add(
                "lines without a <loc_N> box: dropped", f"{file.name}, line {number}"
            )


def _split(answer: str) -> Iterator[tuple[str, str]]:
    """Each phrase, with the run of <loc_N> tokens that follows it."""
    *pieces, _ = re.split(r"((?:<loc_\d+>\s*)+)", re.sub(r"</?s>|<pad>", "", answer))
    return zip(pieces[::2], pieces[1::2], strict=True)
