"""Reports, as Chromium shows them."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

PHONE, DESKTOP = 360, 1200


@contextmanager
def chromium():
    """Yields `show(path, width)`, which checks what every report must pass and gives the page."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def show(path, width=DESKTOP):
            page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            address, requests, complaints = Path(path).resolve().as_uri(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.goto(address)
            assert [url for url in requests if not url.startswith("data:")] == [address]
            assert complaints == []  # such as a load that the page's own policy had to block
            assert page.locator("script, iframe, a, [onerror]").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield show
        browser.close()
