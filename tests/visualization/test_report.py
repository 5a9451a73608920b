# ruff: noqa: F401, F811
import numpy as np
import pytest
from helpers import run, write_picture
from playwright.sync_api import expect
from visualization.browsing import MARKUP, PHONE, browser, visit

from densecap_d2.visualization.report import rows, write_page


def picture(shade):
    return np.full((50, 100, 3), shade, np.uint8)


@pytest.fixture
def album(tmp_path):
    """Twenty pictures with fifteen regions each. The last is a dog in the top left corner."""
    boxes = [[40 + i, 20, 90, 45] for i in range(14)] + [[0, 0, 20, 10]]
    with write_page(tmp_path / "album.html", "Album") as page:
        for i in range(20):
            regions = rows(boxes, ["a cat"] * 14 + ["a dog"], score=[i / 10 - 1] * 15)
            page.add(f"dogs/{i}.jpg", (100, 50), picture(10 * i), {"Regions": regions})
        page.embed("remarks", ["Left out: 2 .cr2."])
    return tmp_path / "album.html"


def test_a_thousand_images_with_hover_slider_and_filter(visit, tmp_path):
    with write_page(tmp_path / "page.html", MARKUP) as page:
        for i in range(1000):
            regions = rows([[10, 10, 60, 30], [0, 0, 9, 9]], [f"dog {i}", MARKUP], score=[0.9, 0.2])
            page.add(f"{i}{MARKUP}.jpg", (100, 50), picture(0), {"Regions": regions})
    page = visit(tmp_path / "page.html")
    assert page.title() == MARKUP
    expect(page.locator("h2").first).to_have_text(f"0{MARKUP}.jpg")
    expect(page.locator("li").nth(1)).to_contain_text(MARKUP)

    page.fill("#filter", "DOG 777")
    expect(page.locator("#count")).to_have_text("Showing 1 of 1000")
    shown = page.locator("section:not([hidden])")
    shown.locator("li:visible").hover()
    box, figure = (shown.locator(selector).bounding_box() for selector in (".box.lit", "figure"))
    assert box["x"] - figure["x"] == pytest.approx(figure["width"] / 10, abs=1)
    assert box["height"] == pytest.approx(figure["height"] * 0.4, abs=1)

    page.fill("#filter", "777</")
    expect(shown.locator("li:visible")).to_have_count(2)
    page.fill("#score", "0.5")
    expect(shown.locator("li:visible")).to_have_count(1)


@pytest.mark.parametrize("has_script", [True, False])
def test_every_region_is_listed_drawn_and_printed(has_script, album, visit):
    page = visit(album, java_script_enabled=has_script)
    expect(page.get_by_text("Left out: 2 .cr2.")).to_be_visible()
    expect(page.locator("#filter")).to_be_visible(visible=has_script)
    for selector in ("li:visible", ".box:visible"):
        expect(page.locator("section").first.locator(selector)).to_have_count(15)
    assert page.pdf().count(b"/Subtype /Image") == 20


def test_filters_leave_nothing_empty_and_agree_with_the_view_after_back(album, visit):
    page = visit(album)
    page.fill("#filter", "dogs/")
    expect(page.locator("#count")).to_have_text("Showing 20 of 20")
    page.fill("#score", "0.8")
    expect(page.locator("h2:visible")).to_have_text(["dogs/18.jpg", "dogs/19.jpg"])
    page.fill("#filter", "dog")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#filter")).to_have_value("dog")
    expect(page.locator("output")).to_have_text("0.80")
    expect(page.locator("li:visible")).to_contain_text(["a dog"] * 2)
    expect(page.locator(".box:visible")).to_have_count(2)
    page.fill("#filter", "zebra")
    expect(page.get_by_text("Nothing passes")).to_be_visible()


def test_on_a_phone_the_picture_stays_with_its_captions(album, visit):
    page = visit(album, **PHONE)
    first = page.locator("section").first
    first.locator("li").last.evaluate("last => last.scrollIntoView({block: 'end'})")
    expect(first.locator("figure")).to_be_in_viewport(ratio=1)
    first.locator("li").nth(13).tap()
    expect(first.locator(".box:visible")).to_have_attribute("data-tag", "14")
    first.locator("figure").tap(position={"x": 30, "y": 20})
    expect(page.locator("li.lit")).to_contain_text("a dog")
    for width in (360, 560, 920):
        page.set_viewport_size({"width": width, "height": 700})
        assert all(first.locator(s).first.bounding_box()["width"] > 300 for s in ("li", "figure"))
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_each_column_has_its_own_copy_of_a_picture_that_is_stored_once(visit, tmp_path):
    region = rows([[0, 0, 9, 9]], ["a dog"], score=[0.9])
    with write_page(tmp_path / "page.html", "") as page:
        page.add("1.jpg", (100, 50), picture(99), {"Before": region, "After": region, "None": []})
    assert (tmp_path / "page.html").read_text().count("data:image") == 1
    panels = visit(tmp_path / "page.html").locator(".panel")
    assert [panel.locator(".box").count() for panel in panels.all()] == [1, 1, 0]
    assert panels.last.locator("use").bounding_box() == panels.last.locator("svg").bounding_box()


@pytest.mark.parametrize("command", [["predict"], ["search", "a dog"]])
def test_the_commands_write_pages_without_absolute_paths(command, visit, model_file, tmp_path):
    write_picture(tmp_path / "my trip/1.jpg")
    (tmp_path / "my trip/2.jpg").write_text("not a picture")
    options = "--model", model_file, "--top-k", 2, "--html", tmp_path / "page.html"
    with pytest.raises(SystemExit):
        run(*command, tmp_path / "my trip", *options)
    assert tmp_path.name not in (tmp_path / "page.html").read_text()
    page = visit(tmp_path / "page.html")
    expect(page.locator("li")).to_have_count(2)
    expect(page.locator("h2").first).to_have_text("my trip/1.jpg")
    expect(page.locator(".notes")).to_contain_text("my trip/2.jpg")
