"""What the tests that use a real browser share."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

MARKUP = '</script><img src=x onerror="document.title=1"><!-- & "quotes"'
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    names = ["chromium", "chromium-browser", "google-chrome"]
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a report, which must raise no error and load nothing from elsewhere."""
    problems = []

    def open_page(file, **device):
        page = browser.new_page(offline=True, **device)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not problems
