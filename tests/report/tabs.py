"""A browser tab, and what a user does in it."""

import asyncio
import csv
from urllib.parse import urlencode

from playwright.async_api import expect

PATIENCE_MS = 60_000
PHONE = {"width": 360, "height": 700}
MARKUP = "</script><!--<b id=made>&amp; 'é\"#?+/%41"


class Tab:
    def __init__(self, page, downloads):
        self.page, self.errors, self._downloads = page, [], downloads
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: self.errors.append(f"{error}\n{error.stack}"))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))

    def __call__(self, selector, **options):
        return self.page.locator(selector, **options)

    async def open(self, place, **parameters):
        """A folder's report, or a dashboard's address."""
        url = place if isinstance(place, str) else (place / "report.html").as_uri()
        await self.page.goto("about:blank")
        await self.page.goto(f"{url}#{urlencode(parameters)}")
        await self("main[aria-busy=false]").wait_for()

    async def press(self, name, within="body"):
        await self(within).get_by_role("button", name=name, exact=True).first.click()

    async def visit(self, name):
        await self(".tabs").get_by_role("link", name=name, exact=True).click()

    async def visit_each(self):
        """Gives the names of the tabs. Each page must show something, and fit the screen."""
        names = await self(".tabs a").all_text_contents()
        for name in reversed(names):
            await self.visit(name)
            await expect(self(".tabs a[aria-current]")).to_have_text(name)
            await self("main[aria-busy=false] .card:visible").first.wait_for()
            assert (await self.clipped(), self.errors) == ([], []), name
        return names

    async def search(self, text):
        await self(".search input").fill(text)
        await self(".search input").press("Enter")

    def cells(self, within, label):
        return self(f'{within} td[data-label="{label}"]')

    async def shows(self, within, label, texts):
        await expect(self.cells(within, label)).to_have_text(texts)

    async def tiles(self):
        labels, values = [
            await self(f".tile {part}").all_text_contents() for part in ("h2", "strong")
        ]
        return dict(zip(labels, values, strict=True))

    async def drawn(self, dataset=0, name="data"):
        """Of the page's first chart."""
        chart = "Chart.getChart(document.querySelector('main canvas'))"
        async with asyncio.timeout(PATIENCE_MS / 1000):
            while not await self.page.evaluate(f"Boolean({chart})"):
                await asyncio.sleep(0.02)
        return await self.page.evaluate(f"[...{chart}.data.datasets[{dataset}].{name}]")

    async def read_bars(self, count):
        """What the first chart says of its first bars, as the keyboard reaches them."""
        texts = []
        for key in ("Home", *["ArrowRight"] * (count - 1)):
            await self("main canvas").first.press(key)
            texts.append(await self(".readout").first.locator("> *").all_text_contents())
        return texts

    async def download(self, within):
        """Firefox tells of no download that a page made itself, so this watches the folder."""
        for path in self._downloads.iterdir():
            path.unlink()
        await self.press("Download CSV", within)
        async with asyncio.timeout(PATIENCE_MS / 1000):
            while not (done := [path for path in self._downloads.iterdir() if _is_saved(path)]):
                await asyncio.sleep(0.02)
        return rows_of(done[0])

    async def clipped(self):
        """Whatever reaches past the side of the screen, or is cut off by its own box."""
        return await self.page.evaluate(
            """() => [...document.querySelectorAll("body *")]
                .filter((node) => node.getBoundingClientRect().right > innerWidth
                    || (node.matches("div, td, p") && node.scrollWidth > node.clientWidth + 1))
                .map((node) => node.outerHTML.slice(0, 80))"""
        )


def _is_saved(path):
    return path.suffix not in (".part", ".crdownload") and path.stat().st_size


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
