from datetime import date
from itertools import accumulate

from tests.report.samples import delivered, hour, hourly, points, reading

DAYS = 9


def using(step_at, hours=DAYS * 24):
    return list(accumulate((step_at(n) for n in range(hours)), initial=1000))


def home(n):
    return int(n % 24 > 5)


def listed(view, name):
    return {row["meter"]: row["for_ms"] // 3_600_000 for row in view["attention"][name]["rows"]}


def test_units_and_registers_are_never_added(tmp_path):
    values = [
        *hourly("a", [100, 100.1, 100.3], region="north"),
        *hourly("b", [100, 101, 102], region="south"),
        *hourly("c", [500, 510, 520], region="north", unit="kWh", register="day"),
        *hourly("c", [500, 507, 514], region="north", unit="kWh", register="night"),
    ]
    sums = {
        (measure["register"], measure["unit"]): [(x["region"], x["sum"]) for x in measure["lines"]]
        for measure in delivered(values, tmp_path)["totals"]["measures"]
    }
    assert sums == {
        ("", "m3"): [(None, "2.3"), ("north", "0.3"), ("south", "2")],
        ("day", "kWh"): [(None, "20"), ("north", "20")],
        ("night", "kWh"): [(None, "14"), ("north", "14")],
    }


def test_the_lists_name_the_meters_in_trouble_and_no_others(tmp_path):
    gap = using(lambda n: 1)
    gap[200:205] = [None] * 5
    values = [
        *hourly("sound", using(home)),
        *hourly("leaks", using(lambda n: 1 if n >= 168 else home(n))),
        *hourly("mended", using(lambda n: 1 if n < 168 else home(n))),
        *hourly("may have paused in a gap", gap),
        *hourly("electric", using(lambda n: 1), unit="kWh"),
        *hourly("stuck", using(lambda n: int(n < 24))),
        *hourly("away for six days", using(lambda n: home(n) * (n < 72))),
        *hourly("silent", using(lambda n: 0, hours=180)),
        *hourly("a little behind", using(home, hours=200)),
        *hourly("removed", using(home, hours=5)),
        reading("removed", 6, 1000, event="removed"),
    ]
    view = delivered(values, tmp_path)

    assert listed(view, "silent") == {"silent": 36}
    assert listed(view, "stuck") == {"stuck": 192}
    assert listed(view, "flowing") == {"leaks": 66}


def test_input_that_ends_early_in_a_day_makes_nobody_silent(tmp_path):
    values = [*hourly("a", using(home, hours=50)), *hourly("b", using(home, hours=47))]
    view = delivered(values, tmp_path, "day")
    assert (view["attention"]["until"], listed(view, "silent")) == (hour(50), {})
    assert view["attention"]["flowing"] is None


def test_a_range_is_judged_at_its_own_end(tmp_path):
    values = [*hourly("a", using(home)), *hourly("b", using(home, hours=100))]
    view = delivered(values, tmp_path, to_day=date(2026, 3, 4))
    assert (len(view["totals"]["axis"]), listed(view, "silent")) == (72, {})


def test_what_changed_since_an_earlier_result_is_marked_as_revised(tmp_path):
    values = [*hourly("a", [100, None, 104, 105]), *hourly("b", [100, 101, 102, 103])]
    delivered(values, tmp_path / "old")
    view = delivered([*values, reading("a", 1, 103)], tmp_path / "new", since=tmp_path / "old")

    assert points(view["totals"]["measures"][0]["lines"][0], "was") == {0: "3", 1: "3", 2: None}
    assert points(view["meters"]["lines"][0], "was") == {0: "2", 1: "2", 2: None}


def test_a_large_result_gives_a_bounded_report_with_a_page_for_each_meter_it_names(tmp_path):
    values = [
        reading(f"m{n:04}", at, index, region=f"r{n}")
        for n in range(1500)
        for at, index in ((0, 100), (1, 0 if n >= 1300 else 101), (2, 102), (72, 150))
    ]
    view = delivered(values, tmp_path)

    assert (view["rejected"]["count"], len(view["rejected"]["rows"])) == (200, 100)
    assert view["totals"]["regions_left_out"] == 1200
    assert view["totals"]["measures"][0]["lines"][0]["sum"] == "75000"
    paged = {line["meter"] for line in view["meters"]["lines"]}
    assert len(paged) == 600
    assert paged > {row["meter"] for row in view["rejected"]["rows"]}
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
