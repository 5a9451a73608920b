# ruff: noqa: F401, F811
import re

import pytest
from helpers import run, write_dataset, write_json
from playwright.sync_api import expect
from visualization.browsing import PHONE, browser, visit

pytestmark = pytest.mark.usefixtures("quick_meteor")

TRUTH = ["red car", "tall tree", "old house", "grey cat", "small boat", "blue sky"]
REGIONS = [(50 * i + 5, 10, 40, 40, phrase) for i, phrase in enumerate(TRUTH)]
# The region that each is laid on, its height, which makes its IoU, and its caption. Best first.
PREDICTED = [
    (0, 36, "red van"),
    (1, 36, "a lamp"),
    (2, 16, "old house"),
    (3, 16, "a dog"),
    (0, 32, "a lorry"),
    (4, 4, "a wave"),
    (4, 40, "small boat"),
]


def predictions(rows, image_id=1):
    return [
        {"image_id": image_id, "bbox": [50 * i + 5, 10, 40, h], "score": 1 - n / 99, "caption": c}
        for n, (i, h, c) in enumerate(rows)
    ]


PERFECT = predictions([(i, 40, phrase) for i, phrase in enumerate(TRUTH)])


@pytest.fixture
def scored(tmp_path):
    def write(found, *flags):
        data = write_dataset(tmp_path / "data", {1: REGIONS, 2: REGIONS[:1]}, (320, 80), "val")
        file = write_json(tmp_path / "p.json", found)
        run("score", data, file, "--html", tmp_path / "page.html", *flags)
        return tmp_path / "page.html"

    return write


def totals(page):
    return list(map(int, page.locator("#legend td + td").all_text_contents()))


@pytest.mark.parametrize("has_script", [True, False])
def test_every_region_and_prediction_has_an_outcome_or_is_counted(has_script, scored, visit):
    file = scored(predictions(PREDICTED + [(4, 2, "foam")] * 40))
    page = visit(file, java_script_enabled=has_script)
    expect(page.locator(".name")).to_have_text(["2.jpg", "1.jpg"])
    image = page.locator("section").last
    expect(image.locator(".entry.row")).to_have_text(
        [
            "1 small boat Missed #7, “small boat”, has IoU 1.00, "
            "but a better-ranked wrong box used the region up",
            "2 blue sky Missed",
            "3 grey cat Loose box, wrong words a dog #4, score 0.97 · IoU 0.40 · METEOR 0.00",
            "4 tall tree Wrong words a lamp #2, score 0.99 · IoU 0.90 · METEOR 0.00",
            "5 old house Loose box old house #3, score 0.98 · IoU 0.40 · METEOR 1.00",
            "6 red car Right red van #1, score 1.00 · IoU 0.90 · METEOR 0.50",
        ]
    )
    others = image.locator(".unmatched .entry")
    expect(others).to_have_count(15)
    expect(others.first).to_have_text(
        "Region taken a lorry #5, score 0.96 · IoU 0.80 with 6, “red car”"
    )
    expect(image.locator(".unlisted")).to_have_text("And 28 more of lower rank. Wrong box: 28")
    assert totals(page) == [3, 1, 1, 1, 1, 2, 41]
    colours = "all => all.map(box => getComputedStyle(box).borderColor)"
    assert len(set(image.locator(".box.truth").evaluate_all(colours))) == 5


def test_filters_keep_a_match_with_its_partner(scored, visit):
    page = visit(scored(predictions(PREDICTED)))
    for word in ("lamp", "tree"):
        page.fill("#filter", word)
        expect(page.locator(".entry:visible .caption")).to_have_text(["tall tree", "a lamp"])
        expect(page.locator(".box:visible")).to_have_count(2)
    page.locator(".entry:visible").hover()
    expect(page.locator("figure:visible").last.locator(".box.lit")).to_have_count(2)

    page.fill("#filter", "")
    for checkbox in page.locator("#legend input:not([value=WORDS])").all():
        checkbox.uncheck()
    expect(page.locator("#count")).to_have_text("Showing 1 of 2")
    expect(page.locator(".entry:visible .caption")).to_have_text(["tall tree", "a lamp"])


def test_against_and_the_warnings_are_on_the_page(scored, visit, tmp_path, capsys):
    other = write_json(tmp_path / "runs/other.json", PERFECT)
    file = scored(predictions(PREDICTED), "--against", other)
    assert tmp_path.name not in file.read_text()
    page, printed = visit(file, **PHONE), capsys.readouterr().out
    expect(page.locator("pre")).to_have_text(printed.replace(str(other), "other.json"))
    expect(page.locator(".notes p")).to_contain_text(
        [f"{name}.json has nothing for 1 of 2 images" for name in ("p", "other")]
    )
    assert totals(page)[1::2] == [1, 0, 0, 0, 6, 0, 0]
    row = page.locator(".entry.row", has_text="tall tree")
    expect(row.locator(".badge")).to_have_text(["Wrong words", "Right"])
    row.tap()
    expect(page.locator("section").last.locator(".box:visible")).to_have_count(3)
    expect(page.locator(".box.lit").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_no_score_is_made_up_and_no_region_is_found_twice(scored):
    unscored = [{key: row[key] for key in ("image_id", "bbox", "caption")} for row in PERFECT]
    text = scored(unscored * 2, "--true-boxes").read_text()
    assert re.findall(r"recall (\d+)%", text) == ["0", "100"]
    assert ", score" not in text and text.count("METEOR 1.00<") == 12
