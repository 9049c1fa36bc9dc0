import asyncio
from contextlib import asynccontextmanager

import polars as pl
import pytest

from meterstream.broker.listening import Listener
from meterstream.broker.topics import Role, partition_count
from meterstream.jobs.dashboard import serve_dashboard
from meterstream.jobs.reporting import write_findings
from meterstream.jobs.topology import open_topology
from meterstream.metering.calendar import Calendar, Duration
from meterstream.metering.evaluation import Method
from meterstream.metering.settings import Settings
from meterstream.report.findings import Findings, Section
from tests.report.samples import delivered, hourly, reading

MARKUP = "</script><!--<b id=made>&amp; 'é\"#?+/%41"
CHART = "Chart.getChart(document.querySelector('main canvas'))"


async def drawn(tab, dataset=0, name="data"):
    return await tab.evaluate(f"[...{CHART}.data.datasets[{dataset}].{name}]")


async def tooltip(tab, at):
    return await tab.evaluate(
        f"""() => {{
            const {{ tooltip }} = {CHART};
            tooltip.setActiveElements([{{ datasetIndex: 0, index: {at} }}], {{ x: 0, y: 0 }});
            return tooltip.body.flatMap((part) => part.lines);
        }}"""
    )


async def test_reports_draw_what_is_known_with_names_as_text_and_no_request(tab, tmp_path):
    named = {"region": MARKUP, "register": MARKUP, "unit": MARKUP, "origin": MARKUP}
    indexes = [900, 900, 901.5, 1, 2, None, None, 5, 0, 7]
    delivered([*hourly(MARKUP, indexes, **named), *hourly("plain", [1, 2])], tmp_path)
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    await tab.goto((tmp_path / "report.html").as_uri())

    assert await drawn(tab) == [0, 1.5, None, 1, 1, 1, 1, 1, 1]
    colours = await drawn(tab, name="backgroundColor")
    assert colours[0] == colours[3] != colours[4]
    assert await tooltip(tab, 2) == ["No figure"]
    assert await tooltip(tab, 4) == [f"1 {MARKUP}", "1 meter", "1 estimated"]
    assert await tab.locator(".regions .name").all_text_contents() == ["All regions", MARKUP]
    await tab.get_by_role("button", name="m3", exact=True).click()
    assert await drawn(tab) == [1, *[None] * 8]
    assert await tab.locator("#made").count() == 0

    await tab.locator("#rejected a").click()
    await tab.locator(".series").wait_for()
    assert await tab.locator("h1").text_content() == MARKUP
    assert await tab.locator(".series tbody tr").count() == 8
    assert "meterstream correct '</script>" in await tab.locator("#breaks code").text_content()
    assert await tab.locator("#made").count() == 0
    await tab.get_by_role("combobox").fill("plain")
    await tab.keyboard.press("Enter")
    await tab.locator("h1", has_text="plain").wait_for()
    assert requests == [(tmp_path / "report.html").as_uri()]

    delivered(hourly("slipped", [500, 501, 502, *range(5030, 5170, 10), 517]), tmp_path / "doubt")
    await tab.goto((tmp_path / "doubt" / "report.html").as_uri())
    assert await tooltip(tab, 2) == ["1 m3", "1 meter", "1 doubtful"]
    assert (await drawn(tab, name="backgroundColor"))[2] not in (*colours, "")
    await tab.locator("#alerts a").click()
    await tab.locator(".series .tag.doubtful").first.wait_for()
    assert "10 times too high" in await tab.locator("#alerts").inner_text()

    delivered([b"not a reading"], tmp_path / "empty")
    await tab.goto((tmp_path / "empty" / "report.html").as_uri())
    assert await tab.get_by_text("No window has a figure yet.").is_visible()
    assert "not_json" in await tab.locator("#rejected").inner_text()

    rows = pl.DataFrame({MARKUP: [MARKUP, "b"], "lost": [3, None]})
    section = Section(MARKUP, rows, drawn=["lost"], labels=[MARKUP])
    write_findings(tmp_path / "study", Findings(MARKUP, [section], "", has_passed=False), None)
    await tab.goto((tmp_path / "study" / "report.html").as_uri())
    assert await tab.get_by_text("Failed").is_visible()
    assert await tab.locator("td").all_text_contents() == [MARKUP, "3", "b", "\N{EN DASH}"]
    assert await drawn(tab) == [3, None]
    assert await tab.locator("#made").count() == 0


@asynccontextmanager
async def dashboard(connection, topics):
    url = asyncio.get_running_loop().create_future()
    server = asyncio.create_task(serve_dashboard(connection, topics, Listener(0), url.set_result))
    try:
        yield await url
        assert not server.done(), server.exception()
    finally:
        server.cancel()
        await asyncio.wait([server])


@pytest.mark.slow
async def test_a_dashboard_waits_for_a_topology_and_creates_nothing(tab, connection, topics):
    async with dashboard(connection, topics) as url:
        await tab.goto(url)
        await tab.get_by_text("has no figures yet").wait_for()
    assert [await partition_count(connection, topics[role]) for role in Role] == [None] * len(Role)
    await tab.get_by_text("The dashboard is not answering").wait_for()


@pytest.mark.slow
async def test_an_open_page_sees_a_quiet_stream_close_its_last_window_and_revise(tab, connection):
    settings = Settings.of(Method(Calendar("hour")), Duration.parse("1s"))
    async with (
        open_topology(connection, settings, partitions=2, ticks=True) as topology,
        dashboard(connection, topology.topics) as url,
    ):

        async def send(*values):
            await topology.publisher.send(pl.Series([MARKUP] * len(values)), pl.Series(values))

        await tab.goto(url)
        worker = topology.start_worker()
        await send(*hourly(MARKUP, [100, None, 104, 105], region=MARKUP))
        await tab.locator("#totals .heading", has_text="5 m3").wait_for()
        await tab.locator("#headline", has_text="up to 2026-03-01 03:00").wait_for()
        assert await drawn(tab) == [2, 2, 1]
        await tab.locator("#partitions td", has_text=f"-{worker.pid}").nth(1).wait_for()

        await send(reading(MARKUP, 1, 103))
        await tab.locator("#lateness", has_text="1 of 4 readings came after").wait_for()
        await tab.get_by_role("combobox").fill("B ID")
        assert await tab.locator("option").get_attribute("value") == MARKUP
        await tab.get_by_role("combobox").fill(MARKUP)
        await tab.keyboard.press("Enter")
        await tab.locator(".series td").get_by_text("3", exact=True).wait_for()
        assert (await drawn(tab), await drawn(tab, 1)) == ([3, 1, 1], [2, 2, None])
        assert await tab.locator("#made").count() == 0

        await topology.stop_worker()
        await tab.get_by_text("Overview").click()
        await tab.locator("#headline", has_text="with 0 workers").wait_for()
