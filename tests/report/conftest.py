import shutil
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.report.tabs import PATIENCE_MS, Tab

CHROMIUM_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def playwright():
    async with async_playwright() as playwright:
        yield playwright


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def chromium(playwright, downloads):
    """The system's own browser, with no window. All tests of a file share it."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    options = {"executable_path": program, "downloads_path": downloads, "args": CHROMIUM_FLAGS}
    async with await playwright.chromium.launch(**options) as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def tab(chromium, downloads):
    async with _tab_in(chromium, downloads) as tab:
        yield tab


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def firefox_tab(playwright, downloads):
    """None without Firefox. It is slow to start, so it only opens each page once."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        yield None
        return
    options = {"executable_path": program, "downloads_path": downloads, "channel": "moz-firefox"}
    async with (
        await playwright.firefox.launch(**options) as browser,
        _tab_in(browser, downloads) as tab,
    ):
        yield tab


@asynccontextmanager
async def _tab_in(browser, downloads):
    """A page in a zone far from that of any figures. Any error in its console fails the test."""
    async with await browser.new_context(timezone_id="Pacific/Auckland") as context:
        yield (tab := Tab(await context.new_page(), downloads))
    assert tab.errors == []
