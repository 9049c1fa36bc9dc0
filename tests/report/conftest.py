import shutil

import pytest
from playwright.async_api import async_playwright

FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
PATIENCE_MS = 120_000


@pytest.fixture
async def tab():
    """A page in headless Chromium. A script's error, or anything that it blocks, fails the test."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        tab, faults = await browser.new_page(), []
        tab.set_default_timeout(PATIENCE_MS)
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield tab
        await browser.close()
    assert faults == []
