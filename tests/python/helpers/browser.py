"""Fixtures for pages, in the system's Chromium, which `scripts/require.sh chromium` installs.

A test module takes them with `from browser import chromium, page  # noqa: F401`.
"""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

# Only a page that is broken waits this long, but a busy machine may need much of it.
_PATIENCE_MS = 60_000


# Playwright keeps an event loop running on the main thread, so it lasts for one module only.
@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.fail("Chromium is missing; run scripts/require.sh chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A fresh page. An uncaught error, a dialog or a request to another machine fails the test."""
    faults = []

    def is_outside(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1", "localhost")

    def refuse(route):
        faults.append(f"a request for {route.request.url}")
        route.abort()

    def dismiss(dialog):
        faults.append(f"a dialog that says {dialog.message}")
        dialog.dismiss()

    with chromium.new_context() as context:
        context.set_default_timeout(_PATIENCE_MS)
        context.route(is_outside, refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", dismiss)
        yield page
    assert faults == []
