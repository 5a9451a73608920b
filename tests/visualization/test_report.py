import shutil

import numpy as np
import pytest
from helpers import run, write_dataset, write_json, write_picture
from playwright.sync_api import expect, sync_playwright

from densecap_d2.visualization.report import rows, write_page

MARKUP = '</script><img src=x onerror="document.title=1"><!-- & "quotes"'


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    yield lambda file: page.goto(file.as_uri()) and page
    page.close()
    assert not problems


def test_a_thousand_images_with_hover_slider_and_filter(visit, tmp_path):
    with write_page(tmp_path / "page.html", MARKUP) as page:
        for i in range(1000):
            regions = rows([[10, 10, 60, 30], [0, 0, 9, 9]], [f"dog {i}", MARKUP], score=[0.9, 0.2])
            page.add(
                f"{i}{MARKUP}.jpg",
                (100, 50),
                np.zeros((50, 100, 3), np.uint8),
                {"Regions": regions},
            )
    page = visit(tmp_path / "page.html")
    assert page.title() == MARKUP
    expect(page.locator("h2").first).to_have_text(f"0{MARKUP}.jpg")
    expect(page.locator("li").nth(1)).to_contain_text(MARKUP)

    laid_out = page.locator("section").count()
    assert laid_out < 50
    page.locator("#more").scroll_into_view_if_needed()
    expect(page.locator("section")).not_to_have_count(laid_out)

    page.fill("#filter", "DOG 777")
    expect(page.locator("#count")).to_have_text("1 of 1000 images")
    page.locator("li").hover()
    box, picture = (page.locator(selector).bounding_box() for selector in (".box.lit", "figure"))
    assert box["x"] - picture["x"] == pytest.approx(picture["width"] / 10, abs=1)
    assert box["height"] == pytest.approx(picture["height"] * 0.4, abs=1)

    page.fill("#filter", "777</")
    expect(page.locator("li")).to_have_count(2)
    page.fill("#score", "0.5")
    expect(page.locator("li")).to_have_count(1)


def test_a_narrow_page_shows_captions_and_a_filter_shows_its_boxes(visit, tmp_path):
    regions = rows([[0, 0, 9, 9]] * 15, ["a cat"] * 14 + ["a dog"], score=[0.9] * 15)
    with write_page(tmp_path / "page.html", "") as page:
        page.add("dogs/1.jpg", (40, 20), None, {"Regions": regions})
        page.add("dogs/2.jpg", (40, 20), None, {"Regions": regions[:1]})
        page.embed("remarks", ["Left out: 2 .cr2."])
    page = visit(tmp_path / "page.html")
    expect(page.get_by_text("Left out: 2 .cr2.")).to_be_visible()
    for width in (360, 560, 920):
        page.set_viewport_size({"width": width, "height": 700})
        assert all(page.locator(s).first.bounding_box()["width"] > 300 for s in ("li", "figure"))
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.fill("#filter", "dog")
    expect(page.locator("li")).to_have_count(1)
    expect(page.locator(".box")).to_have_css("opacity", "0.6")
    page.fill("#filter", "dogs/")
    expect(page.locator("#count")).to_have_text("2 of 2 images")


def test_the_boxes_of_two_columns_differ_in_colour(visit, tmp_path):
    region = rows([[0, 0, 9, 9]], ["a dog"], score=[0.9])
    with write_page(tmp_path / "page.html", "") as page:
        page.add("1.jpg", (20, 20), None, {"Before": region, "After": region})
    boxes = visit(tmp_path / "page.html").locator(".box")
    before, after = boxes.evaluate_all("all => all.map(box => getComputedStyle(box).borderColor)")
    assert before != after


def test_a_score_shows_truth_beside_prediction_worst_first(visit, tmp_path, quick_meteor):
    write_dataset(tmp_path, {i: [(10, 10, 40, 40, "a red car")] for i in (1, 2)}, split="val")
    boxes = {1: [10, 10, 40, 36], 2: [60, 60, 9, 9]}
    found = [
        {"image_id": i, "bbox": b, "score": 0.5, "caption": "a red car"} for i, b in boxes.items()
    ]
    run("score", tmp_path, write_json(tmp_path / "p.json", found), "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator("h2")).to_contain_text(["2.jpg", "1.jpg"])
    page.get_by_text("IoU 0.90, METEOR 1.00").hover()
    expect(page.locator(".box.lit")).to_have_count(2)
    expect(page.locator(".box.truth.lit")).to_have_count(1)


@pytest.mark.parametrize("command", [["predict"], ["search", "a dog"]])
def test_the_commands_write_pages(command, visit, model_file, tmp_path):
    photo = write_picture(tmp_path / "1.jpg")
    run(*command, photo, "--model", model_file, "--top-k", 2, "--html", tmp_path / "page.html")
    expect(visit(tmp_path / "page.html").locator("li")).to_have_count(2)
