import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name

import pytest
from helpers import ROOT, TINY, flat

import densecap_d2
from densecap_d2.cli import COMMANDS

LAYERS = [
    {"errors"},
    {"structures", "logs", "config", "plugins"},
    {"io", "settings"},
    {"data", "checkpoint"},
    {"modeling", "evaluation"},
    {"everyday"},
    {"architectures"},
    {"visualization", "conversion", "model_zoo"},
    {"engine"},
    {"inference"},
    {"deploy", "finetuning"},
    {"cli", "_api"},
    {"__init__", "__main__"},
]


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def imports_of(file):
    """The full name of everything that a file of the package imports."""
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    level = {name: i for i, names in enumerate(LAYERS) for name in names} | {"__version__": -1}
    for file in (ROOT / "densecap_d2").rglob("*.py"):
        own = file.relative_to(ROOT / "densecap_d2").with_suffix("").parts[0]
        used = {name.split(".")[1] for name in imports_of(file) if name.startswith("densecap_d2.")}
        assert not [name for name in used - {own} if level[name] >= level[own]], file


def test_no_class_has_more_than_two_of_ours_above_it():
    for file in (ROOT / "densecap_d2").glob("[me]*/**/[a-z]*.py"):
        module = import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
        for _, kind in inspect.getmembers(module, inspect.isclass):
            assert sum(c.__module__.startswith("densecap_d2") for c in kind.__mro__) <= 3, kind


def test_one_file_has_all_private_torch_operators():
    private = re.compile(r"torch(\.\w+)*\._[a-z]|torch\.ops\.|getattr\(torch|\._version\b")
    files = [f.name for f in (ROOT / "densecap_d2").rglob("*.py") if private.search(f.read_text())]
    assert files == ["kernels.py"]


def test_every_public_name_loads_and_has_a_docstring():
    assert all(getattr(densecap_d2, name).__doc__ for name in densecap_d2.__all__)


def test_help_loads_no_heavy_library():
    result = python(
        "import sys, contextlib; from densecap_d2.cli import main\n"
        f"for name in {COMMANDS}:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "sys.exit(bool({'torch', 'numpy', 'detectron2'} & set(sys.modules)))"
    )
    assert result.returncode == 0 and result.stdout.count("usage:") == len(COMMANDS)


def test_a_failure_while_loading_shows_as_itself():
    result = python("import torch; del torch.nn; from densecap_d2 import Captions")
    assert "has no attribute 'nn'" in result.stderr.splitlines()[-1]


def test_using_it_from_python_prints_no_warning(model_file):
    result = python(
        "from densecap_d2 import DenseCaptioner; from PIL import Image\n"
        f"DenseCaptioner.load({str(model_file)!r}).describe(Image.new('RGB', (64, 64)), objects=[])"
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_without_detectron2_importing_says_how_to_get_it():
    result = python("import sys; sys.modules['detectron2'] = None; import densecap_d2")
    assert "conda install -c conda-forge detectron2" in result.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_an_installed_copy_trains_and_predicts_from_another_folder(few_scenes, tmp_path):
    """pip builds the wheel from a git URL, so this covers both ways of installing."""
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("densecap_d2", "configs"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)

    def call(*command, cwd=tmp_path):
        environment = os.environ | {"PYTHONPATH": str(site)}
        result = subprocess.run(
            list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=x", "-c", "user.email=x@x", "commit", "-m", "x"],
    ):
        call("git", *step, cwd=source)
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"
    call(*pip, "--target", site, f"git+{source.as_uri()}")
    assert str(site) in call(
        sys.executable, "-c", "import densecap_d2; print(densecap_d2.__file__)"
    )
    for name in (
        "configs/Base-VGG16.yaml",
        "cocg.pth",
        "general.pth",
        "starter.pth",
        "visualization/templates/page.html",
        "deploy/page/style.css",
        "deploy/page/main.js",
    ):
        assert (site / "densecap_d2" / name).is_file()

    options = flat(TINY | {"SOLVER.MAX_ITER": 2, "DATASETS.TEST": (), "OUTPUT_DIR": "run"})
    command = site / "bin/densecap-d2"
    (tmp_path / "mine.yaml").write_text("_BASE_: cocg_scenes.yaml")
    call(
        command,
        "train",
        "--config-file",
        "mine.yaml",
        "--data",
        few_scenes,
        *options,
    )
    assert "[" in call(command, "predict", few_scenes / "images/1.png", "--model", "run", "--all")
