"""Deciding where a run's reports go, so that none takes the place of a better one."""

import json
import logging
from pathlib import Path
from typing import Any

from ...io import overwriting
from ...io.drafts import copy_permissions
from ...io.files import digest, digest_of_file
from ...io.notes import recall, remember

logger = logging.getLogger(__name__)


class Ending:
    """Records how far a run got, and publishes its reports accordingly."""

    def __init__(self) -> None:
        self.work = ""  # A hash of the inputs and settings, which a repeated run shares.
        self.finished = 0  # The number of results that were written.
        self.skipped: list[str] = []  # The error of each input that could not be read.
        self.is_early = False  # Whether the run stopped before its last input.

    def publish(self, draft: Path, path: Path) -> None:
        """Move a draft to `path` or, after an early stop, to NAME.partial.EXT beside it.

        A partial report gives way only to a run of the same work that got at least as far. A report
        at `path` is kept under another name if it may have inputs that this run could not read.
        """
        partial, skipped = overwriting.tagged(path, "partial"), sorted(map(digest, self.skipped))
        earlier = _noted(partial)
        is_behind = earlier.get("work") == self.work and earlier["finished"] > self.finished
        if self.is_early:
            logger.warning("The run stopped early. What is finished is in %s.", partial)
            if not is_behind:
                copy_permissions(partial, draft)
                overwriting.publish(draft, partial, source=self.work)
                _note(partial, work=self.work, finished=self.finished)
            return
        lacks_more = set(skipped) - set(_noted(path).get("skipped", ()))
        reason = "may have results for inputs that cannot be read now" if lacks_more else None
        overwriting.publish(draft, path, reason_to_keep=reason)
        _note(path, skipped=skipped)
        if not is_behind:
            overwriting.discard_if_untouched(partial, source=self.work)


def _note(report: Path, **facts: object) -> None:
    remember(_subject(report), json.dumps(facts))


def _noted(report: Path) -> dict[str, Any]:
    """Return what `_note` stored about this report, or {} if it is missing or has changed."""
    return json.loads(recall(_subject(report)) or "{}") if report.is_file() else {}


def _subject(report: Path) -> tuple:
    return "report", report.name, digest_of_file(report)
