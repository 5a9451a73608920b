"""The server's page, in a real browser."""

import httpx
import pytest
from helpers import read_json, write_picture
from PIL import ExifTags, Image
from playwright.sync_api import expect
from visualization.browsing import MARKUP, PHONE, browser  # noqa: F401

SIZE = 400, 300
expect.set_options(timeout=60_000)  # On a busy machine the model may take its time.


@pytest.fixture
def photo(tmp_path):
    return write_picture(tmp_path / "photo.jpg", SIZE)


@pytest.fixture
def visit(browser, serve, worker, photo):  # noqa: F811
    """Opens the page. Its file dialog picks the photo."""
    worker.captioner.cfg.TEST.SHOWN.SCORE_THRESH = 0.0
    problems = []

    def open_page(address=None, **device):
        address = address or serve()
        page = browser.new_page(**device)
        page.on("pageerror", lambda error: problems.append(error))
        own = address, "blob:", "data:"
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        page.on("filechooser", lambda dialog: dialog.set_files(photo))
        page.goto(address)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not problems


def ask(page, path, photo):
    return httpx.post(page.url + path, files={"file": photo.open("rb")}, trust_env=False).json()


def expect_captions(page, regions):
    assert regions
    expect(page.locator("li span")).to_have_text([r["caption"] or "(no caption)" for r in regions])


def download(page):
    with page.expect_download() as event:
        page.get_by_text("Download JSON").press("Enter")
    assert event.value.suggested_filename == "photo.json"
    return read_json(event.value.path())


def on_screen(page, x, y):
    picture = page.locator("img").bounding_box()
    scale = picture["width"] / SIZE[0]
    return picture["x"] + x * scale, picture["y"] + y * scale


def smallest(regions):
    region = min(regions, key=lambda r: r["bbox"][2] * r["bbox"][3])
    x, y, width, height = region["bbox"]
    return region, (x + width / 2, y + height / 2)


def test_with_a_mouse(visit, photo, gate):
    page = visit()
    gate.clear()
    page.get_by_text("Choose a photo").click()
    expect(page.locator("#status")).to_have_text("Describing the photo…")
    gate.set()
    expect(page.locator("li").first).to_be_visible()
    expect(page.get_by_text("Describe in detail")).to_be_hidden()  # This model cannot.
    every = ask(page, "describe?top_k=30", photo)
    page.fill("#score", "0")
    expect_captions(page, every)

    page.locator("li").nth(1).hover()
    box = page.locator(".box.lit").bounding_box()
    x, y, width, height = every[1]["bbox"]
    corners = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
    expected = *on_screen(page, x, y), *on_screen(page, x + width, y + height)
    assert corners == pytest.approx(expected, abs=1)
    region, centre = smallest(every)
    page.mouse.move(*on_screen(page, *centre))
    expect(page.locator("li.lit span")).to_have_text(region["caption"])
    expect(page.locator("#label")).to_have_text(region["caption"])

    least = round(every[len(every) // 2]["score"], 2)
    page.fill("#score", str(least))
    passed = [region for region in every if region["score"] >= least]
    assert download(page) == passed != every

    page.mouse.move(*on_screen(page, 300, 200))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 100, -9))  # Backwards, and out of the photo.
    page.mouse.up()
    drawn = ask(page, "describe?bbox=100,0,200,200", photo)
    expect_captions(page, drawn + passed)
    assert download(page) == drawn + passed
    expect(page.locator("li").first).to_contain_text(f"{drawn[0]['caption_score']:.0%} sure")


def test_by_keyboard(visit, photo):
    page = visit()
    page.screenshot()  # Until a page is first painted, a key can be lost.
    page.keyboard.press("Tab")
    expect(page.locator("#choose")).to_be_focused()
    with page.expect_file_chooser():
        page.keyboard.press("Enter")
    expect(page.locator("li").first).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.type("a red dog\n")
    expect(page.locator("#status")).to_contain_text("matches for “a red dog”")
    for key in ("Tab", "Tab", "Enter", "ArrowRight", "Shift+ArrowDown", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("li.lit")).to_contain_text("your box")
    expect(page.locator("#draw")).to_be_focused()
    for _ in ("copy", "download", "slider", "first row", "second row"):
        page.keyboard.press("Tab")
    expect(page.locator("li").nth(1)).to_have_class("lit")
    assert download(page)[0]["bbox"] == [130, 90, 160, 135]

    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("#status")).to_contain_text("matches")
    assert download(page) == ask(page, "find?phrase=a+red+dog&top_k=12", photo)
    page.get_by_text("All regions").press("Enter")
    expect(page.locator("li").first).to_contain_text("your box")


def test_on_a_phone(visit, photo):
    page = visit(**PHONE)
    page.set_input_files("#file", photo)
    expect(page.locator("li").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    region, centre = smallest(download(page))
    page.locator("li").last.tap()
    expect(page.locator(".box.lit")).to_be_in_viewport()
    page.touchscreen.tap(*on_screen(page, *centre))
    expect(page.locator("li:focus")).to_have_count(0)  # By now the tap has had all its effects.
    expect(page.locator("li.lit span")).to_have_text(region["caption"])
    page.locator("figcaption").tap()
    expect(page.locator(".lit")).to_have_count(0)

    page.get_by_text("Draw a box").tap()
    finger = page.context.new_cdp_session(page)
    for kind, points in [("Start", [(40, 40)]), ("Move", [(200, 160)]), ("End", [])]:
        touches = [dict(zip("xy", on_screen(page, *point), strict=True)) for point in points]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    expect(page.locator("li").first).to_contain_text("your box")
    assert download(page)[0]["bbox"] == pytest.approx([40, 40, 160, 120], abs=2)


def test_any_format_is_shown_as_the_model_sees_it(visit, tmp_path):
    page, exif = visit(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    files = [
        ("a.jpg", {"exif": exif}),
        ("a.png", {"exif": exif}),
        ("b.jpg", {"xmp": b'<rdf:Description tiff:Orientation="6"/>'}),
        ("c.jpg", {"format": "WEBP", "exif": exif}),
        ("d.jpg", {"format": "TIFF", "exif": exif}),
    ]
    for height, (name, options) in enumerate(files, 40):
        page.set_input_files("#file", write_picture(tmp_path / name, (height, 90), **options))
        expect(page.locator("img")).to_have_js_property("naturalHeight", height)
        expect(page.locator("img")).to_have_js_property("naturalWidth", 90)
        expect(page.locator(".box").first).to_be_visible()


def test_boxes_outlast_waiting_a_wrong_file_and_searches(visit, photo, gate, tmp_path):
    page, held = visit(), []
    page.route("**/describe*", lambda route: held.append(route))
    page.set_input_files("#file", photo)
    expect(page.locator("#status")).to_have_text("Describing the photo…")
    for left in (20, 120, 220):
        page.mouse.move(*on_screen(page, left, 20))
        page.mouse.down()
        page.mouse.move(*on_screen(page, left + 80, 100))
        page.mouse.up()
    yours = page.locator("li", has_text="your box")
    expect(page.locator("li", has_text="describing")).to_have_count(3)
    page.get_by_label("Remove this box").nth(1).click()
    page.locator("#draw").focus()
    page.unroute_all()  # The requests go on.
    expect(page.locator("#status")).to_contain_text("regions")
    expect(page.locator("#draw")).to_be_focused()
    shown = download(page)
    assert [region["bbox"][0] for region in shown[:2]] == [220, 20] and len(shown) > 2

    (tmp_path / "empty.jpg").touch()
    page.set_input_files("#file", tmp_path / "empty.jpg")
    expect(page.get_by_role("alert")).to_contain_text("empty.jpg is empty")
    assert download(page) == shown

    phrase = page.get_by_role("searchbox")
    for text, selector, said in [("red zebra", "#warning", "zebra"), ("zebra", "#error", "lacks")]:
        phrase.fill(text)
        phrase.press("Enter")
        expect(page.locator(selector)).to_contain_text(said)
    expect_captions(page, shown)
    gate.clear()
    phrase.fill("a dog")
    phrase.press("Enter")
    with page.expect_event("requestfailed"):
        phrase.fill("")
    gate.set()
    expect_captions(page, shown)
    yours.first.press("Delete")
    expect_captions(page, shown[1:])
    expect(page.locator("li").first).to_be_focused()


def test_doubtful_matches_are_marked_and_shown_where_there_are_no_others(visit, worker, photo):
    page, shown = visit(), worker.captioner.cfg.TEST.SHOWN
    page.set_input_files("#file", photo)
    hits, phrase = ask(page, "find?phrase=a+dog&top_k=12", photo), page.get_by_role("searchbox")
    marked = [hit | {"doubtful": True} for hit in hits]

    shown.SEARCH_THRESH = hits[0]["score"] + 1
    phrase.fill("a dog")
    phrase.press("Enter")
    expect(page.locator("#status")).to_contain_text("No sure match for “a dog”")
    found = download(page)
    assert found == marked[: len(found)] and 3 <= len(found) < len(hits)
    expect(page.locator("li", has_text="doubtful")).to_have_count(len(found))
    expect(page.locator(".box").first).to_have_css("border-style", "dashed")

    shown.SEARCH_THRESH = (hits[0]["score"] + hits[1]["score"]) / 2
    phrase.press("Enter")
    expect(page.locator("#status")).to_have_text("1 of 1 matches for “a dog”.")
    page.locator("#score").press("Home")
    expect(page.locator("#status")).to_contain_text(f"and {len(hits) - 1} doubtful")
    assert download(page) == hits[:1] + marked[1:]


def test_a_long_picture_shows_more_regions(visit, worker, photo, monkeypatch):
    monkeypatch.setattr(worker.captioner.model, "lengths", lambda size: 2.5)
    worker.captioner.cfg.TEST.SHOWN.REGIONS = 2
    regions = [{"bbox": [9, 9, 9, 9], "score": 1 - i / 10, "caption": f"{i}"} for i in range(9)]
    page = visit()
    page.route("**/describe?top_k=75", lambda route: route.fulfill(json=regions))
    page.set_input_files("#file", photo)
    expect_captions(page, regions[:5])


def test_describing_in_detail(visit, photo, language_model):
    page = visit()
    button, cost = page.get_by_role("button", name="Describe in detail"), page.locator("#cost")
    page.set_input_files("#file", photo)
    expect(cost).to_have_text("The first click downloads about 1 GB.")
    plain = download(page)
    assert (language_model.downloads, language_model.loads) == (0, [])

    language_model.fault = "Cannot load it. Check the network."
    button.click()
    expect(page.get_by_role("alert")).to_have_text(language_model.fault)
    expect(button).to_have_attribute("aria-pressed", "false")
    expect_captions(page, plain)

    language_model.fault = ""
    language_model.arrives.clear()
    button.press("Enter")
    expect(page.locator("#status")).to_contain_text("Downloading the language model")
    language_model.arrives.set()
    detailed = ask(page, f"describe?detailed=true&top_k={len(plain) + 1}", photo)
    expect_captions(page, detailed)
    assert download(page) == detailed != plain
    expect(page.locator("li").first).to_contain_text("whole photo")
    expect(page.locator("#photo img")).to_have_attribute("alt", detailed[0]["caption"])
    expect(cost).not_to_contain_text("download")

    page.locator("#draw").press("Enter")
    page.keyboard.press("Enter")
    drawn = ask(page, "describe?detailed=true&bbox=120,90,160,120", photo)
    expect_captions(page, drawn + detailed)
    page.route("**/describe*", lambda route: route.abort())  # It has both answers already.
    for regions in (plain, detailed):
        button.click()
        expect_captions(page, drawn + regions)


@pytest.mark.parametrize("is_secure", [True, False])
def test_copying_captions(is_secure, visit, photo):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    page.set_input_files("#file", photo)
    expect(page.locator("li").first).to_be_visible()
    page.evaluate("window.clipboard = navigator.clipboard; clipboard.writeText('')")
    if not is_secure:
        page.evaluate("delete Navigator.prototype.clipboard")
    captions = [region["caption"] for region in download(page)]
    page.get_by_text("Copy captions").click()
    expect(page.locator("#status")).to_have_text(f"Copied {len(captions)} captions.")
    assert page.evaluate("clipboard.readText()").splitlines() == captions


def test_a_folder_or_a_lost_file_is_named_and_so_is_the_photo_on_show(visit, photo, tmp_path):
    def drop(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            mouse.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})

    page = visit()
    mouse, error = page.context.new_cdp_session(page), page.get_by_role("alert")
    drop(photo, write_picture(tmp_path / "trip/other.jpg"))
    expect(page.locator("#warning")).to_contain_text("shows only photo.jpg")
    expect(page.locator("figcaption")).to_have_text("photo.jpg")
    for name, cause in [("trip", "is a folder"), ("gone.jpg", "cannot be read")]:
        drop(tmp_path / name)
        expect(error).to_contain_text(f"{name} {cause}")
        expect(error).to_contain_text("still shows photo.jpg")

    photo.unlink()
    page.get_by_role("searchbox").fill("a dog")
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("#status")).to_contain_text("matches")


def test_searching_a_library(visit, serve_library, folder, gate):
    gate.clear()
    page = visit(serve_library(), **PHONE)
    query, tiles = page.get_by_label("A phrase to find in all photos"), page.locator(".tile")
    expect(page.locator("#indexed")).to_contain_text("0 of 4 photos indexed")
    expect(page.get_by_role("progressbar")).to_be_visible()
    gate.set()
    expect(page.locator("#indexed")).to_have_text(
        "3 photos. 1 file cannot be read. 1 video is not searched."
    )
    query.fill("a dog")
    query.press("Enter")
    expect(page.locator("#found")).to_have_text("Found “a dog”: 3 photos.")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    hits = httpx.post(f"{page.url}library/search?phrase=a+dog&top_k=60", trust_env=False).json()
    expect(tiles.locator(".box")).to_have_count(len(hits))
    expect(tiles.first).to_have_attribute("title", hits[0]["file_name"])

    tile = tiles.filter(has_text="turned.jpg")
    expect(tile.locator("img")).to_have_js_property("naturalHeight", 160)
    picture, box = (tile.locator(part).first.bounding_box() for part in ("img", ".box"))
    drawn = box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]
    best = next(hit for hit in hits if "turned" in hit["file_name"])
    assert drawn == pytest.approx([v * picture["width"] / 100 for v in best["bbox"]], abs=2)

    tile.press("Enter")
    expect(page.locator("figcaption")).to_have_text("trip/turned.jpg")
    expect(page.locator("li").first).to_be_visible()
    page.fill("#score", "0")
    expect_captions(page, ask(page, "describe?top_k=30", folder / "trip/turned.jpg"))
    expect(tile).to_be_hidden()
    page.go_back()
    expect(tile).to_be_focused()
    tile.tap()
    page.get_by_text("Back to hits").tap()
    (folder / "a.jpg").unlink()
    tiles.filter(has_text="a.jpg").tap()
    expect(page.get_by_role("alert")).to_have_text(
        "a.jpg has been moved, deleted or changed. Search again."
    )
    query.fill("zebra")
    query.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("'zebra'")


def test_a_library_with_a_key(visit, serve_library):
    page = visit(serve_library("the-key"))
    expect(page.locator("#indexed")).to_contain_text("needs its key")
    page.goto(f"{page.url}#key=the-key")
    expect(page.locator("#indexed")).to_contain_text("3 photos.")
    page.locator("#query").fill("a dog")
    page.locator("#query").press("Enter")
    page.locator(".tile").first.click()
    expect(page.locator("li").first).to_be_visible()


def test_without_javascript_a_form_gives_the_json(visit, photo):
    page = visit(java_script_enabled=False)
    caption = ask(page, "describe", photo)[0]["caption"]
    page.get_by_label("A photo").set_input_files(photo)
    page.get_by_role("button", name="Describe").click()
    expect(page.locator("pre")).to_contain_text(f'"caption":"{caption}"')


def test_dropping_pasting_errors_and_markup(visit, photo):
    def hand_over(event, data):
        script = """([kind, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "photo.jpg"));
            const Event = { drop: DragEvent, paste: ClipboardEvent }[kind];
            document.dispatchEvent(new Event(kind, { dataTransfer: data, clipboardData: data }));
        }"""
        page.evaluate(script, [event, list(data)])

    page = visit()
    error = page.get_by_role("alert")
    hand_over("drop", b"some text")
    expect(error).to_contain_text("unknown format")
    expect(page.get_by_text("Drop a photo here")).to_be_visible()

    page.route("**/describe*", lambda route: route.abort())
    hand_over("paste", photo.read_bytes())
    expect(error).to_contain_text("does not answer")
    region = {"bbox": [9, 9, 50, 50], "score": 1, "caption": MARKUP}
    page.route("**/describe*", lambda route: route.fulfill(json=[region]))
    page.get_by_role("button", name="Try again").click()
    page.locator("li").hover()
    expect(page.get_by_text(MARKUP)).to_have_count(2)
    expect(error).to_be_hidden()

    page.get_by_role("searchbox").fill("zebra")
    page.get_by_text("Find", exact=True).click()
    expect(error).to_contain_text("'zebra'")
    expect_captions(page, [region])
    assert page.title() == "Dense captions" and page.locator("img").count() == 1
