"""Label Studio's tasks, with the regions as predictions to correct, and a template to show them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...io.files import atomic_write
from ..examples import IMAGES, Example
from .parts import write_list

_TASKS, _TEMPLATE_FILE = "tasks.json", "template.xml"
_TEMPLATE = b"""<View>
  <Image name="image" value="$image" zoom="true"/>
  <Rectangle name="box" toName="image" opacity="0.05" strokeWidth="2"/>
  <TextArea name="caption" toName="image" perRegion="true" displayMode="region-list"
            editable="true" required="true" maxSubmissions="1" rows="1"/>
</View>
"""


def write(examples: Iterable[Example], folder: Path) -> list[str]:
    with atomic_write(folder / _TASKS) as file:
        write_list(file, map(_task, examples))
    with atomic_write(folder / _TEMPLATE_FILE) as file:
        file.write(_TEMPLATE)
    return [
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true, and with "
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT set to that folder.",
        f"Make a project with {_TEMPLATE_FILE}, add {IMAGES}/ as local files without syncing them, "
        f"and import {_TASKS}.",
    ]


def _task(example: Example) -> dict[str, Any]:
    address = f"/data/local-files/?d={quote(example.file_name)}"
    prediction = {"model_version": "densecap_d2", "result": list(_results(example))}
    return {"data": {"image": address}, "predictions": [prediction]}


def _results(example: Example) -> Iterator[dict[str, Any]]:
    """Yield two results for each region, its box and its caption, which share an id."""
    size = {"original_width": example.width, "original_height": example.height}
    percents = (100 * example.fractions()).tolist()
    for number, ((x1, y1, x2, y2), text) in enumerate(zip(percents, example.captions, strict=True)):
        box = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
        region = {"id": f"region{number}", "to_name": "image", "image_rotation": 0, **size}
        yield region | {"from_name": "box", "type": "rectangle", "value": box}
        yield region | {"from_name": "caption", "type": "textarea", "value": box | {"text": [text]}}
