"""A refusal's `Try ...` is followed to the letter, and must give the right figures."""

import json
import shlex

import click
import polars as pl
import pytest

from meterstream.cli.options.reading import reading_options
from meterstream.files.reading import read_readings
from meterstream.jobs.batch import batch
from meterstream.metering.calendar import Calendar
from meterstream.metering.computation.evaluation import Method
from meterstream.metering.errors import BadInputError
from tests.files.samples import FIELD_FILES, NOW_MS, spans

BRUSSELS = Calendar(timezone="Europe/Brussels")


@click.command()
@reading_options
def parsed(read_options):
    return read_options


def read_with(path, arguments):
    options = parsed.main(shlex.split(arguments), standalone_mode=False)
    return read_readings([path], options, BRUSSELS, NOW_MS)


def refusal_of(path, arguments=""):
    with pytest.raises(BadInputError) as refusal:
        read_with(path, arguments)
    return str(refusal.value)


def hint_for(path, arguments=""):
    return refusal_of(path, arguments).partition(" Try ")[2]


def sums_of(inputs):
    rows = batch(inputs, Method(calendar=BRUSSELS)).results.consumption
    found = rows.group_by("meter", "register").agg(pl.sum("consumption"))["consumption"]
    return sorted(map(float, found))


@pytest.mark.parametrize(
    ("name", "arguments", "unit", "first_start", "sums"),
    [
        ("opower.csv", "", "", "2025-04-13T22:00", [43.56]),
        ("octopus.csv", "", "", "2025-07-07T23:00", [40.266]),
        ("fluvius.csv", "", "", "2024-10-26T22:00", [18.723, 21.213]),
        ("esb-interval.csv", "", "", "2025-02-12T23:00", [52.945]),
        ("enedis-curve.csv", "", "W", "2025-05-18T22:00", [35946]),
        ("sparse-usage.csv", "", "dl", "2025-03-16T23:00", [3330]),
        ("bills.csv", "", "", "2025-04-21T22:00", [2210]),
        (
            "bills.csv",
            "--meter X --column 'at=Bill Date' --column 'index=Electric Usage (kWh)'",
            "",
            "2025-04-21T22:00",
            [2210],
        ),
        ("charger.csv", "", "", "2025-08-18T00:00", [80030]),
        (
            "charger.csv",
            "--column 'meter=Serial Number' --column 'index=Diverter Energy (L1) (Wh)'",
            "",
            "2025-08-18T00:00",
            [80030],
        ),
        ("nested.json", "", "m3", None, [35]),
        ("headless.csv", "", "m3", None, [0.144]),
        ("sma.csv", "", "", None, [16000, 60000, 84000]),
        ("influx.csv", "", "", None, [6, 12]),
        ("influx.csv", "--column index=value", "", None, [6, 12]),
    ],
)
def test_a_hint_gives_the_right_figures(name, arguments, unit, first_start, sums):
    hint = hint_for(FIELD_FILES / name, arguments)
    assert ("UNIT" in hint) == bool(unit), hint
    inputs = read_with(FIELD_FILES / name, hint.replace("UNIT", unit))
    assert sums_of(inputs) == sums, hint
    assert first_start is None or spans(inputs)[0][0] == first_start, hint


def test_an_index_gets_the_time_at_which_it_was_read():
    assert "at=dateFinReleve --column index=indexFin" in hint_for(FIELD_FILES / "nested.json")


def test_a_lone_time_is_said_to_be_a_guess(save):
    lines = (f"{1746057607 + 3600 * n},{n * 7 % 5}\n" for n in range(9))
    with pytest.raises(BadInputError, match=r"its interval's end\. Try --column end=t "):
        read_with(save("t,kWh\n" + "".join(lines)), "")


def test_a_row_number_and_a_cost_are_no_index(save):
    lines = (f"{n},2025-05-{n + 13},{3 * n},{500 + n * n}\n" for n in range(9))
    assert "index=c " in hint_for(save("a,b,Cost,c\n" + "".join(lines)))


@pytest.mark.parametrize(("arguments", "key"), [("", "meter"), ("--meter m --unit l", "register")])
def test_indexes_of_several_series_are_told_apart_and_not_taken_for_usage(save, arguments, key):
    lines = (
        f"{'abcd'[n % 4]},{1746057600 + 907 * n},{(500, 90, 7000, 2000)[n % 4] + n}\n"
        for n in range(80)
    )
    hint = hint_for(save("who,time,reading\n" + "".join(lines)), arguments)
    assert hint.startswith(f"--column {key}=who --column at=time --column index=reading ")


@pytest.mark.parametrize(
    "text",
    [
        "name,colour\na,blue\nb,red\n",
        "Datum,Stand\n" + "2025-05-13,5\n2025-05-13,900\n" * 3,
        "Datum,a,b\n" + "".join(f"2025-05-1{n},{n * 7 % 5},{n * 5 % 3}\n" for n in range(9)),
    ],
)
def test_nothing_is_proposed_that_does_not_work(save, text):
    assert hint_for(save(text)) == ""


def table(headings, *rows):
    return "\n".join([headings, *rows]).strip() + "\n"


def hourly(headings, *rows, hours=24):
    """Rows for each hour `h` from 19 May on. `use` adds up to 72 a day, and `index` rises by 2."""
    lines = []
    for n in range(hours):
        day, h = 19 + n // 24, n % 24
        cells = {"day": day, "h": f"{h:02}", "next": f"{(h + 1) % 24:02}", "n": h + 1}
        cells |= {"at": f"2025-05-{day} {h:02}:00", "use": (1, 5, 2, 4)[n % 4]}
        cells |= {"twice": 2 * cells["use"], "thrice": 3 * cells["use"], "today": 2 * h}
        lines += (row.format(**cells, index=700 + 2 * n, other=90 + 3 * n) for row in rows)
    return table(headings, *lines)


def dated(headings, values, date="{}.04.2025"):
    return table(headings, *(f"{date.format(13 + n)};{v}" for n, v in enumerate(values.split())))


HOURS = ";".join(f"{h:02}:00-{h + 1:02}:00" for h in range(24))
ENDS = [f"2025-05-{19 + n // 24}T{n % 24:02}:00:00+02:00;{n * 7 % 5}" for n in range(1, 25)]
CURVE = [{"date": end[:19], "value": end[-1]} for end in ENDS]
# The text, a part of its hint, and the sums that the hint must give.
LAYOUTS = {
    "decimal commas": (dated("Datum;Stand", "207,1 207,315 207,64 208,2"), "index=", [1.1]),
    "exchange": (dated("Datum;Stand", "4100 4112 4125 3 14", "2025-04-{}"), "index=", [25 + 11]),
    "two sessions": (
        table(
            "Plugged in,Unplugged,Energy (kWh)",
            "2025-05-19 18:03,2025-05-19 22:59,20",
            "2025-05-20 18:00,2025-05-21 06:00,30",
        ),
        "usage=",
        [50],
    ),
    "rising months": (
        table("Du;Au;m3", "01/01/2025;31/01/2025;300", "01/02/2025;28/02/2025;310"),
        "usage=",
        [610],
    ),
    "times before the date": (
        hourly("Bis;Von;Datum;Wert (kWh)", "{next}:00;{h}:00;{day}.05.2025;{use}", hours=48),
        "start=Datum+Von --column end=Datum+Bis",
        [144],
    ),
    "range": (
        hourly("Datum;Zeit;kWh", "{day}.05.2025;{h}:00 - {next}:00;{use}", hours=48),
        "start=Datum+Zeit",
        [144],
    ),
    "revision date": (
        hourly("DAY,REVISION_DATE,START_TIME,KWH", "05/{day}/2025,05/22/2025,{h}:00,{use}"),
        "start=DAY+START_TIME",
        [72],
    ),
    "day in a row": (table(f"Date;{HOURS}", "19/05/2025" + ";1;2" * 12), "at=Date", [36]),
    "unexplained second date": (
        table(
            "Lasku,Eräpäivä,Kulutus (kWh)",
            "22.4.2025,13.5.2025,390",
            "21.5.2025,11.6.2025,365",
            "20.6.2025,11.7.2025,480",
        ),
        "end=Lasku",
        [845],
    ),
    "bill date beside the period": (
        table(
            "Bill Date,Service From,Service To,Usage (kWh)", "03/25/2025,03/22/2025,04/22/2025,390"
        ),
        "end=Service To",
        [390],
    ),
    "indexes among other columns": (
        hourly(
            "Zeit,A (kWh),Heute (kWh),Last (kW),B (kWh),Akku (kWh)",
            "{at},{index},{today},{use},{other},{twice}",
            hours=30,
        ),
        "index=A (kWh),B (kWh)'",
        [58, 87],
    ),
    "peak, price and power": (
        hourly(
            "Van;Max (kW);Prijs/kWh;Vermogen (kW);Verbruik (kWh)",
            "{at};{thrice};{twice};{use};{use}",
        ),
        "usage=Verbruik (kWh)'",
        [72],
    ),
    "parts and their sum": (
        hourly("Von;Summe (kWh);HT (kWh);NT (kWh)", "{at};{thrice};{use};{twice}"),
        "usage=HT (kWh),NT (kWh)'",
        [72, 144],
    ),
    "unit within the heading": (hourly("Von;Last (kW) Mittel", "{at};{use}"), "--unit kW", [72]),
    "ends with offsets": (table("Horodate;Valeur", *ENDS), "end=Horodate", [50]),
    "start of the export": (
        json.dumps({"start": "2025-05-19", "curve": CURVE}),
        "end=date",
        [50],
    ),
    "numbered meters": (
        hourly("", "123456;{at};{use}", "123457;{at};{twice}"),
        "meter=1",
        [72, 144],
    ),
    "months": (table("Monat;Verbrauch (kWh)", "01.2025;310", "02.2025;280"), "period=", [590]),
    "index of each month": (table("Month,Stand", "2025-01,100", "2025-02,112"), "index=", [12]),
}


@pytest.mark.parametrize(("text", "part", "sums"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_hint_reads_each_layout_rightly(save, text, part, sums):
    hint = hint_for(path := save(text))
    assert part in hint
    assert sums_of(read_with(path, hint.replace("UNIT", "kWh"))) == sums, hint


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        (dated("Datum;kWh", "100 200 300"), "", "Check that each value is a running total"),
        (hourly("t,A (kWh),B (kWh)", "{at},{index},{use}"), "", "leave out 'B (kWh)'"),
        (
            dated("Datum;Stand", "5 6 7", "2025-04-{}").replace("5\n", "4,500\n"),
            "",
            "Add --decimal",
        ),
        (hourly("t,Load (kW) mean", "{at},{use}"), "--unit kWh", "states its unit as kW."),
    ],
    ids=["kind", "left out", "decimal mark", "unit"],
)
def test_what_the_rows_leave_open_is_said(save, text, arguments, words):
    assert words in refusal_of(save(text), arguments)


def test_a_counter_beside_a_sensor_is_not_taken_for_usage(save):
    refusal = refusal_of(save(hourly("t,id,value", "{at},a,{index}", "{at},b,{use}")))
    assert "'a' climb like an index, but those of 'b' do not" in refusal
    assert " Try " not in refusal


@pytest.mark.parametrize(
    "text",
    [
        hourly("Fecha;Hora;kWh", "{day}/05/2025;{n};{use}", hours=48),
        hourly("Datum;Zeit;kWh", "{day}.05.2025;{h}:00 Ora;{use}", hours=48),
        hourly("t,Type,Value", "{at},In (kW),{use}", "{at},Out (kWh),{use}"),
        hourly("Von,Bis,kWh", "{at},2025-05-25 {h}:00,{use}"),
        dated("Datum;Zählerstand", "900 910 896 880 885 870"),
    ],
    ids=["numbered hours", "unreadable hours", "two units", "overlaps", "net register"],
)
def test_no_hint_is_better_than_a_wrong_one(save, text):
    assert hint_for(save(text)) == ""
