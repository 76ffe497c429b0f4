import shutil

import pytest
from playwright.sync_api import sync_playwright

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def open_report():
    """Opens a report in headless Chromium. No page may raise an error, show a dialog or request a resource."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    errors = []
    with sync_playwright() as playwright:
        # Without the back-forward cache, going back reloads the page, as it does after cache eviction.
        options = [*OFFLINE_FLAGS, "--enable-unsafe-swiftshader", "--disable-back-forward-cache"]
        browser = playwright.chromium.launch(executable_path=chromium, args=options)

        def open_page(directory, width=1280, scheme="light", name="report.html"):
            page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(error))
            page.on("dialog", lambda dialog: errors.append(dialog.message))
            page.on("request", lambda r: r.url.startswith(("data:", "blob:")) or name in r.url or errors.append(r))
            page.goto((directory / name).as_uri())
            return page

        yield open_page
    assert not errors
