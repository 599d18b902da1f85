import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.harness import PATIENCE, missing

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


# Not for the session: while Playwright runs, it holds the thread's event loop.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        missing("Chromium", "apt-get install chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser, tmp_path):
    """A tab that must meet no exception, dialog or breach of its policy, and no other site.

    Its last state is kept as a screenshot in the test's temporary folder.
    """
    faults, urls = [], []
    viewport = {"width": 1100, "height": 800}
    with browser.new_context(viewport=viewport, ignore_https_errors=True) as context:
        page = context.new_page()
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        page.screenshot(path=tmp_path / "page.png", full_page=True)
    assert not [fault for fault in faults if not fault.startswith("Failed to load resource")]
    assert all(url.startswith(("http://127.0.0.1:", "https://127.0.0.1:", "file:")) for url in urls)
    assert not any("the-token" in url for url in urls)
