"""Runs the manual's `python` and `sh` examples. A `console` block needs what tests lack."""

import re
import shlex
import shutil

import pytest
import torch
from helpers import ROOT, WORDS, run, write_json, write_picture

from densecap_d2.modeling import DenseCapRCNN
from densecap_d2.settings.reading import load_config
from densecap_d2.structures import Vocabulary

PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]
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
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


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
    assert len(published) > 50
    for _, _, name, overrides, _ in published:
        options = [part for word in shlex.split(overrides) for part in short.get(word, [word])]
        with torch.device("meta"):
            DenseCapRCNN(load_config(f"{name}_vgg16", options), vocabulary=Vocabulary(WORDS))
