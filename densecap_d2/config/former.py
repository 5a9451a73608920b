"""What earlier releases wrote into every `config.yaml` and model file, and no longer holds."""

from typing import Any

from detectron2.config import CfgNode

_LANGUAGE_MODEL = "MODEL.DENSECAP.LANGUAGE_MODEL"

# These keys are gone. A config that has one is read without it.
RETIRED_KEYS = [
    f"{_LANGUAGE_MODEL}.{key}"
    for key in ("ADJECTIVES", "AVOID", "LEAST_FLUENCY", "MARGIN", "MIN_WORDS", "MOST_ADJECTIVES")
]
RETIRED_KEYS += [
    f"MODEL.DENSECAP.SEARCH.{key}"
    for key in ("COLOUR_WEIGHT", "DETAIL_BIAS", "DETAIL_WEIGHT", "LEAST_CHANCE")
]
# These defaults have changed. In a stored config, such a value is taken for the default.
FORMER_DEFAULTS: dict[str, Any] = {
    f"{_LANGUAGE_MODEL}.PROMPT": (
        "Write a one-sentence caption that says what the {name} in this photo looks like."
    ),
    f"{_LANGUAGE_MODEL}.PICTURE_PROMPT": "Write one short sentence of alt text for this photo.",
}


def skip_retired_keys(cfg: CfgNode) -> None:
    """Make `cfg` skip the retired keys, with a warning, when a file or a list is merged into it."""
    for key in RETIRED_KEYS:
        if key not in vars(cfg)[CfgNode.DEPRECATED_KEYS]:
            cfg.register_deprecated_key(key)
