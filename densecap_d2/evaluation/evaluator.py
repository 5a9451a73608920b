"""The metric as a Detectron2 evaluator."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.catalog import index_of, load_dataset, regions_of
from ..errors import DenseCapError, choose
from ..io.files import as_text, write_json
from ..io.overwriting import publish, superseding
from ..structures import prediction_dicts, to_corners
from .meteor import check_meteor
from .overlap import NAMES
from .protocols import PROTOCOLS
from .results import settings_file
from .scoring import Predicted, Truth, score

logger = logging.getLogger(__name__)


class DenseCapEvaluator(DatasetEvaluator):
    """Scores dense captions, and reports {"densecap": {"mAP", "detection_mAP", "mean_METEOR"}}."""

    def __init__(
        self,
        dataset_name: str,
        protocol: str = "plain",
        output_dir: str | os.PathLike | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        true_boxes: bool = False,
    ) -> None:
        """Set up the evaluator, and raise at once if Java or METEOR is missing.

        Args:
            dataset_name: a registered dataset, with its true regions.
            protocol: "jivc", "fcln" or "plain".
            output_dir: the folder for predictions.json, which is written before scoring starts, and
                for score.json. With None, nothing is written.
            settings: values to store with the score, such as the NMS thresholds.
            true_boxes: whether the model was given the true boxes. The result is then
                {"true_boxes": {"mean_METEOR", "CIDEr", "BLEU_1" to "BLEU_4", "ROUGE_L"}}.
        """
        check_meteor()
        self._dataset_name = dataset_name
        self._protocol = choose("The protocol", protocol, PROTOCOLS)
        self._output_dir = Path(output_dir) if output_dir else None
        self._settings = dict(settings or {})
        self._true_boxes = true_boxes
        self.reset()

    def reset(self) -> None:
        self._predictions: list[dict[str, Any]] = []

    def process(self, inputs: Sequence[dict], outputs: Sequence[dict]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            found = output["instances"]
            starts, ends = found.pred_boxes.tensor.chunk(2, dim=1)
            if image.get("inclusive_corners"):  # The mapper added this pixel to the labels.
                ends = (ends - 1).maximum(starts)
            self._predictions += prediction_dicts(
                image["image_id"],
                as_text(str(image["file_name"])),
                torch.cat([starts, ends], dim=1).tolist(),
                found.scores.tolist(),
                found.pred_captions,
            )

    def evaluate(self) -> dict[str, dict[str, float]]:
        predictions = [row for part in comm.gather(self._predictions) for row in part]
        if not comm.is_main_process():
            return {}
        if not self._output_dir:
            return self._score(predictions, None)
        # An existing score.json belongs to earlier predictions, so it must not outlast a failure
        # here.
        with superseding(self._output_dir / "score.json"):
            return self._score(predictions, self._output_dir / "predictions.json")

    def _score(self, predictions: list[dict], file: Path | None) -> dict[str, dict[str, float]]:
        if file:
            write_json(file, predictions, publish)
            write_json(settings_file(file), self._settings, publish)
        truths = [
            Truth(image["image_id"], image["width"], image["height"], regions_of(image))
            for image in load_dataset(self._dataset_name, scored=True)
        ]
        index = index_of(self._dataset_name)
        try:
            result = score(
                truths,
                _by_image(predictions),
                self._protocol,
                split=MetadataCatalog.get(self._dataset_name).get("split", self._dataset_name),
                all_phrases=index.phrases()
                if index
                else (p for t in truths for p in t.regions.phrases),
                settings=self._settings,
                true_boxes=self._true_boxes,
            )
        except DenseCapError as error:
            saved = f" The predictions are in {file}, for `densecap-d2 score`." if file else ""
            raise DenseCapError(f"{error}{saved}") from error
        logger.info("%s\n%s", self._dataset_name, result)
        if file:
            write_json(file.with_name("score.json"), result.values, publish)
        keys = (
            ["mean_METEOR", *NAMES] if self._true_boxes else ["mAP", "detection_mAP", "mean_METEOR"]
        )
        return {
            "true_boxes" if self._true_boxes else "densecap": {k: result.values[k] for k in keys}
        }


def _by_image(predictions: list[dict[str, Any]]) -> dict[Any, Predicted]:
    grouped = defaultdict(list)
    for row in predictions:
        grouped[row["image_id"]].append((row["bbox"], row["score"], row["caption"]))
    columns = {image_id: zip(*rows, strict=True) for image_id, rows in grouped.items()}
    return {
        image_id: Predicted(to_corners(boxes), np.array(scores), captions)
        for image_id, (boxes, scores, captions) in columns.items()
    }
