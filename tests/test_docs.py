"""Runs the manual's `python` and `sh` examples. A `console` block needs what tests lack."""

import inspect
import re
import shlex
import shutil
from functools import reduce

import pytest
import torch
from helpers import ROOT, WORDS, run, write_json, write_picture

import densecap_d2
from densecap_d2 import DenseCaptioner, model_zoo
from densecap_d2.inference.explanation import Explanation
from densecap_d2.inference.result import Description
from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "datasets/README.md"])
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch, quick_meteor, forget):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "my_names.txt").write_text("capybara\n")
    (tmp_path / "my_phrases.txt").write_text("a capybara in the water\n")
    pictures = "photo.jpg", "photos/1.jpg", *(f"my_data/images/{i}.jpg" for i in range(3))
    for seed, name in enumerate(pictures):
        write_picture(tmp_path / name, (320, 60), seed)
    rows = [f"images/{i}.jpg,12,10,140,40,a brown dog" for i in range(3)]
    (tmp_path / "my_data/regions.csv").write_text(
        "\n".join(["file_name,x,y,width,height,caption", *rows])
    )
    regions = [
        {"image_id": i, "bbox": [9, 9, 99, 40], "score": 1, "caption": "a dog"} for i in range(3)
    ]
    for name in ("predictions.json", "other.json"):
        write_json(tmp_path / name, regions)
    write_json(tmp_path / "boxes.json", [{"file_name": "photo.jpg", "bbox": [9, 9, 40, 40]}])

    before, names = set(tmp_path.rglob("*")), {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "densecap-d2"
            run(*arguments, *["SOLVER.MAX_ITER", 1] * (arguments[0] == "train"))
            forget()
    assert set(tmp_path.rglob("*")) > before


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def signature(name, function):
    """As api.md writes it: without annotations, and without `self`."""
    whole = inspect.signature(function)
    own = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    text = f"`{name}{whole.replace(parameters=own, return_annotation=whole.empty)}`"
    return re.sub(r"<(?:function )?([\w.]+).*?>", r"\1", text)  # Such defaults go by name.


def test_the_api_page_has_every_public_name_with_its_arguments():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in densecap_d2.__all__ if f"`{name}" not in page] == []
    names = {name: getattr(densecap_d2, name) for name in densecap_d2.__all__}
    names |= {"Description": Description, "Explanation": Explanation}
    for kind in (DenseCaptioner, Description, Explanation, model_zoo):
        members = getattr(kind, "__all__", [key for key in vars(kind) if key[0] != "_"])
        methods = [key for key in members if callable(getattr(kind, key))]
        fields = getattr(kind, "__annotations__", ())
        assert [key for key in methods if f".{key}(" not in page] == []
        assert [key for key in fields if f"`{key}`" not in page] == []
    for written, name in re.findall(r"^\| (`([\w.]+)\(.*?\)`)", page, re.MULTILINE):
        first, *rest = name.split(".")
        function = reduce(getattr, rest, names[first])
        if hasattr(function, "from_config"):  # It is written as it is called with a config.
            function = function.from_config
        assert written == signature(name, function)


def test_figure_4_quotes_lines_that_exist():
    rows = re.findall(r"\]\((.+?)\) \| `(.+)` \|", (ROOT / "docs/figure-4.md").read_text())
    assert len(rows) == 20
    assert [line for file, line in rows if line not in (ROOT / "docs" / file).read_text()] == []


def test_every_published_row_builds():
    lines = (ROOT / "docs/reproduce.md").read_text().splitlines()
    rows = [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]
    short = {
        row[0]: shlex.split(row[1])
        for row in rows
        if len(row) == 2 and row[0].isupper() and " " not in row[0]
    }
    published = [row for row in rows if len(row) == 5 and row[0].startswith(("JIVC", "COCG"))]
    entries, *fused = (row for row in rows if len(row) == 8 and "---" not in row)
    published += [("", "", "jivc", f"{r[1]} ENTRY {e}", "") for r in fused for e in entries[2:]]
    assert len(published) > 50
    for _, _, name, overrides, _ in published:
        options = [part for word in shlex.split(overrides) for part in short.get(word, [word])]
        with torch.device("meta"):
            DenseCapRCNN(load_config(f"{name}_vgg16", options), vocabulary=Vocabulary(WORDS))
