"""What the tests of released behaviour look at. The files beside this one hold the answers.

Commit 409f820 wrote those files. A later release adds files of its own, and changes none.
"""

import argparse
import inspect
from importlib import import_module
from pathlib import Path
from unittest import mock

import skimage
from detectron2.config import get_cfg
from detectron2.modeling import (
    ANCHOR_GENERATOR_REGISTRY,
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
)

import densecap_d2

HERE = Path(__file__).parent
PHOTOS = [
    Path(skimage.data_dir, name)
    for name in ("astronaut.png", "camera.png", "chelsea.png", "coffee.png")
]


def regions(result):
    return {
        "captions": result.captions,
        "boxes": result.boxes.round(2).tolist(),
        "scores": result.scores.astype(float).round(4).tolist(),
        "caption_scores": result.caption_scores.astype(float).round(4).tolist(),
    }


def predictions(model, phrase):
    captioner, found = densecap_d2.DenseCaptioner.load(model, "cpu"), {}
    for photo in PHOTOS:
        found[f"{photo.name} top"] = regions(captioner.describe(photo, top_k=6))
        found[f"{photo.name} default"] = regions(captioner.describe(photo))
        found[f"{photo.name} beams"] = regions(captioner.describe(photo, top_k=2, beam_size=3))
        found[f"{photo.name} find"] = regions(captioner.find(photo, phrase, top_k=2))
    return found


def config_keys(node, prefix=""):
    for key, value in node.items():
        if isinstance(value, dict):
            yield from config_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def flags(main):
    """Of a command and its subcommands."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = InterruptedError
        try:
            main()
        except InterruptedError:
            parsers = {"": parse.call_args.args[0]}
    for action in parsers[""]._actions:
        if isinstance(action.choices, dict):
            parsers |= action.choices
    for name, parser in parsers.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.metavar or action.dest]:
                yield f"{name} {flag}".strip()


def members(name, thing):
    """A function's parameters, or those of each of a class's own public methods."""
    yield name
    if inspect.isclass(thing):
        for key in vars(thing):
            if callable(getattr(thing, key)) and (key == "__init__" or key[0] != "_"):
                yield from members(f"{name}.{key}", getattr(thing, key))
    elif callable(thing):
        for p in inspect.signature(thing).parameters.values():
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL):
                yield f"{name}({p.name})"


def interface():
    """Every name that a program or a command line can depend on."""
    densecap_d2.add_densecap_config(cfg := get_cfg())
    stock = dict(config_keys(get_cfg()))
    public = {name: getattr(densecap_d2, name) for name in densecap_d2.__all__}
    public["Description"] = import_module("densecap_d2.inference.result").Description
    public["Explanation"] = import_module("densecap_d2.inference.explanation").Explanation
    registries = [
        ANCHOR_GENERATOR_REGISTRY,
        BACKBONE_REGISTRY,
        META_ARCH_REGISTRY,
        ROI_HEADS_REGISTRY,
        densecap_d2.CONTEXT_REGISTRY,
    ]
    return {
        "names": [line for pair in public.items() for line in members(*pair)],
        "config": [f"{key} = {value!r}" for key, value in config_keys(cfg) if key not in stock],
        "configs": sorted(path.name for path in HERE.parents[1].glob("configs/*.yaml")),
        "registered": [
            name for r in registries for name, part in r if part.__module__.startswith("densecap")
        ],
        "densecap-d2": list(flags(import_module("densecap_d2.cli").main)),
        "tools/demo.py": list(flags(import_module("densecap_d2.cli.demo").main)),
    }
