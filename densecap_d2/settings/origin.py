"""Finding out which keys of a config the user has set."""

from functools import cache
from typing import Any

from detectron2.config import CfgNode

from .reading import default_config, flatten, load_config, shipped_configs


def users_keys(cfg: CfgNode) -> set[str]:
    """Return the keys in which the config differs from the shipped one that is most like it.

    Values are compared instead of files, so this also works for a config that was made in Python,
    and for a run's config.yaml, which lists every key.
    """
    values = dict(flatten(cfg))
    differences = (
        {key for key, value in values.items() if key not in shipped or shipped[key] != value}
        for shipped in _shipped_values()
    )
    return min(differences, key=len)


@cache
def _shipped_values() -> list[dict[str, Any]]:
    configs = [load_config(str(file)) for file in sorted(shipped_configs().glob("*.yaml"))]
    return [dict(flatten(cfg)) for cfg in (default_config(), *configs)]
