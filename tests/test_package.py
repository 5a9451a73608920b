import ast
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, flat

import densecap_d2
from densecap_d2.cli import COMMANDS

LAYERS = [
    {"errors"},
    {"structures", "files", "logs", "config"},
    {"data"},
    {"modeling", "evaluation"},
    {"engine", "visualization"},
    {"inference"},
    {"cli", "_api"},
    {"__init__", "__main__"},
]


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_imports_point_one_way():
    level = {name: i for i, names in enumerate(LAYERS) for name in names}
    for file in (ROOT / "densecap_d2").rglob("*.py"):
        parts = file.relative_to(ROOT / "densecap_d2").with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module:
                assert level[node.module.split(".")[0]] < level[parts[0]], f"{file}: {node.module}"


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
    for name in ("configs/Base-VGG16.yaml", "starter.pth", "visualization/report.html"):
        assert (site / "densecap_d2" / name).is_file()

    options = flat(TINY | {"SOLVER.MAX_ITER": 2, "DATASETS.TEST": (), "OUTPUT_DIR": "run"})
    command = site / "bin/densecap-d2"
    call(
        command,
        "train",
        "--config-file",
        "configs/cocg_scenes.yaml",
        "--data",
        few_scenes,
        *options,
    )
    assert "[" in call(command, "predict", few_scenes / "images/1.png", "--model", "run", "--all")
