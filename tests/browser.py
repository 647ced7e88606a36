"""Fixtures for tests that open a page in Chromium. Import `browser` and `open_page` into the test module."""

import io
import shutil

import numpy as np
import PIL.Image
import pytest

TIMEOUT_MS = 120_000  # WebGL runs in software
CHROMIUM_FLAGS = [
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a file offline. A script error or a network request fails the test."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(TIMEOUT_MS)
    errors = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            errors.append(request.url)

    def open_file(path, ready, size=(700, 500)):
        page.set_viewport_size(dict(width=size[0], height=size[1]))
        page.goto(path.as_uri())
        page.wait_for_selector(ready)
        return page

    page.on("pageerror", errors.append)
    page.on("request", record_network_request)
    yield open_file
    page.close()
    assert not errors


def take_screenshot(page):
    """Return the (height, width, 3) RGB values of the viewport as signed integers."""
    return np.asarray(PIL.Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)
