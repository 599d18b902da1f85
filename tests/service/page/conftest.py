import shutil
from contextlib import ExitStack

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
def new_page(browser, tmp_path):
    """Return a function that opens a tab in a browser of its own, with these settings.

    No tab may meet an exception, a dialog, a breach of its policy or another site. Each one's last
    state is kept as a screenshot in the test's temporary folder.
    """
    faults, urls, pages = [], [], []
    usual = {"viewport": {"width": 1100, "height": 800}, "ignore_https_errors": True}
    with ExitStack() as contexts:

        def new_page(**settings):
            page = contexts.enter_context(browser.new_context(**usual | settings)).new_page()
            page.set_default_timeout(1000 * PATIENCE)
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("console", lambda said: said.type == "error" and faults.append(said.text))
            page.on("request", lambda request: urls.append(request.url))
            pages.append(page)
            return page

        yield new_page
        for i, page in enumerate(pages):
            page.screenshot(path=tmp_path / f"page-{i}.png", full_page=True)
    assert not [fault for fault in faults if not fault.startswith("Failed to load resource")]
    assert all(url.startswith(("http://127.0.0.1:", "https://127.0.0.1:", "file:")) for url in urls)
    assert not any("the-token" in url for url in urls)


@pytest.fixture
def page(new_page):
    return new_page()
