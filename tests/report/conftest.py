import shutil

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
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest_asyncio.fixture(
    scope="module",
    loop_scope="module",
    params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)],
)
async def browser(request, downloads):
    """The system's own browser, with no window. All tests of a file share it."""
    if not (program := next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)):
        pytest.skip(f"{request.param} is not on the PATH")
    options = (
        {"args": CHROMIUM_FLAGS} if request.param == "chromium" else {"channel": "moz-firefox"}
    )
    async with async_playwright() as playwright:
        launch = playwright[request.param].launch
        async with await launch(executable_path=program, downloads_path=downloads, **options) as it:
            yield it


@pytest_asyncio.fixture(loop_scope="module")
async def tab(browser, downloads):
    """A page in a zone far from that of any figures. Any error in its console fails the test."""
    async with await browser.new_context(timezone_id="Pacific/Auckland") as context:
        yield (tab := Tab(await context.new_page(), downloads))
    assert tab.errors == []
