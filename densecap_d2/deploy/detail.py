"""The server's second model, in which a language model words the first one's regions."""

import logging
import threading
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path

from detectron2.config import CfgNode
from huggingface_hub import try_to_load_from_cache

from ..checkpoint.hub import hub_file, pinned
from ..errors import DenseCapError
from ..inference.captioner import DenseCaptioner

logger = logging.getLogger(__name__)

KEYS = "MODEL.DENSECAP.LANGUAGE_MODEL."
_PLAIN, _DETAILED = "GroundedDecoder", "LanguageModelDecoder"
_WEIGHTS = "model.safetensors"
# The size of `_WEIGHTS` for each language model that is known to have that file.
_DOWNLOAD_MB = {"HuggingFaceTB/SmolVLM-500M-Instruct": 1015}


def can_detail(cfg: CfgNode) -> bool:
    """Tell whether the config's model has plain captions that a language model can reword."""
    return cfg.MODEL.DENSECAP.DECODER.NAME == _PLAIN


class Detail:
    """Gives a model its language model. Nothing is downloaded or loaded until it is asked for."""

    def __init__(self, plain: DenseCaptioner) -> None:
        self._plain, self._options = plain, plain.cfg.MODEL.DENSECAP.LANGUAGE_MODEL
        self._download: Future[None] | None = None

    def check(self) -> None:
        """Raise if the model cannot describe in detail."""
        if self._plain.cfg.MODEL.DENSECAP.DECODER.NAME not in (_PLAIN, _DETAILED):
            raise DenseCapError(
                "This model cannot describe in detail. Serve cocg, or a model fine-tuned from it."
            )

    @cached_property
    def captioner(self) -> DenseCaptioner:
        """The model with the language model as its describer. It shares the frozen networks."""
        if not can_detail(self._plain.cfg):
            return self._plain
        cfg = self._plain.cfg.clone()
        cfg.MODEL.DENSECAP.DECODER.NAME = _DETAILED
        return DenseCaptioner(cfg)

    def download_mb(self) -> int | None:
        """Return the megabytes that the first use has yet to download, or None if unknown."""
        name, revision = self._options.NAME, self._options.REVISION
        if not can_detail(self._plain.cfg) or Path(name).is_dir():
            return 0
        if name not in _DOWNLOAD_MB:
            return None
        file = try_to_load_from_cache(name, _WEIGHTS, revision=pinned(name, revision))
        return 0 if isinstance(file, str) else _DOWNLOAD_MB[name]

    def download(self) -> Future[None]:
        """Begin to download the language model's weights, and return the outcome to wait for.

        It runs on a thread of its own, so the model goes on answering and the server can stop.
        Callers share one download, and the first call after a failure tries again.
        """
        if not self._download or (self._download.done() and self._download.exception()):
            self._download = Future()
            threading.Thread(target=self._fetch, args=[self._download], daemon=True).start()
        return self._download

    def _fetch(self, outcome: Future[None]) -> None:
        try:
            if size := self.download_mb():
                logger.info("Downloading %s (%d MB).", self._options.NAME, size)
                hub_file(self._options.NAME, _WEIGHTS, f"{KEYS}NAME", self._options.REVISION)
        except Exception as error:
            logger.error("%s", error)
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
