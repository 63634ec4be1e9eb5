import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a page in a browser of its own, signed in unless `token` is None."""
    pages, complaints = [], []

    def go(url, path, name=None, token="operator", **context):
        pages.append(page := browser.new_page(**context))
        page.on("pageerror", complaints.append)
        page.on("console", lambda m: "Content Security" in m.text and complaints.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept())
        if name:
            page.add_init_script(f"localStorage.reviewer = {name!r}")
        if token:
            page.request.get(f"{url}/login?token={token}", max_redirects=0)
        page.goto(url + path)
        return page

    yield go
    for page in pages:
        page.close()
    assert complaints == []
