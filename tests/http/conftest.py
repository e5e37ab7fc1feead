import contextlib
import shutil

import pytest

from tests.http.service import InProcessService

_OFFLINE_CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture
def start_service():
    with contextlib.ExitStack() as cleanup:
        yield lambda *arguments, **settings: cleanup.enter_context(
            InProcessService(*arguments, **settings)
        )


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE_CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on a script error or a Content-Security-Policy violation."""
    with browser.new_context(locale="en-GB", timezone_id="UTC") as context:
        page, errors = context.new_page(), []

        def record_console_message(message):
            # The page logs what it catches. Several tests make requests fail on purpose.
            ignored_texts = ("Failed to load resource", "Failed to fetch", "willReadFrequently")
            if message.type in ("error", "warning") and not any(
                text in message.text for text in ignored_texts
            ):
                errors.append(message.text)

        page.on("console", record_console_message)
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        yield page
        assert errors == []
