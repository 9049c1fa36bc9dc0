"""The made-up input of every fixture. README.md says what each meter shows."""

import csv
import json
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

TIMEZONE = "Europe/Madrid"
DAYS = 70
_START = datetime(2026, 2, 1, tzinfo=ZoneInfo(TIMEZONE)).astimezone(UTC)


def day(number):
    """The instant this many times 24 hours after the first reading."""
    return _START + timedelta(days=number)


@dataclass
class Entry:
    """A row of one of the input files, which is also a record of the readings topic."""

    file: str
    sent: datetime
    fields: dict
    is_mispartitioned: bool = False

    def value(self):
        kind = {"record": "correction"} if self.file == "corrections.csv" else {}
        return json.dumps(kind | self.fields, default=float, separators=(",", ":")).encode()


def entries():
    """In the order of sending."""
    return sorted([*_facts(), *_readings()], key=lambda entry: entry.sent)


def write_files(folder):
    for name in ("readings.csv", "meters.csv", "corrections.csv"):
        rows = [entry.fields for entry in entries() if entry.file == name]
        with (folder / name).open("w", newline="") as file:
            columns = list(dict.fromkeys(column for row in rows for column in row))
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def _facts():
    def fact(sent, meter, **fields):
        return Entry("meters.csv", day(sent), {"meter": meter, **fields})

    for meter in ("steady", "wrapping", "spiky", "misread", "hourly", "late-fact"):
        yield fact(0, meter, region="north")
    for meter in ("exchanged", "slipped", "two-units", "silent", "late-reading"):
        yield fact(0, meter, region="south")
    yield fact(0, "wrapping", modulus=1000, valid_from=_text(day(0)))
    yield fact(32, "wrapping", multiplier=2, valid_from=_text(day(30)))
    yield fact(40, "steady", region="south", valid_from=_text(day(40)))
    yield fact(68, "late-fact", multiplier=10, valid_from=_text(day(1)))
    ruling = {"at": _text(day(60)), "ruling": "void", "by": "billing desk", "why": "test reading"}
    yield Entry("corrections.csv", day(62), {"meter": "spiky", **ruling})


def _readings():
    for number, index in _register("steady", 120):
        yield _reading("steady", number, index, is_mispartitioned=number == 33)
    for number, index in _register("wrapping", 992):
        yield _reading("wrapping", number, index % 1000)
    yield from _exchanged()
    faults = {5: 900, 7: 0, 35: 800, 37: 100, 42: -1, 44: "n/a"}
    for number, index in _register("spiky", 310):
        yield _reading("spiky", number, faults.get(number, index))
    for number, index in _register("misread", 640):
        error = -300 if 8 <= number < 13 else 20 if 40 <= number < 45 else 0
        yield _reading("misread", number, index + error)
    for number, index in _register("slipped", 450):
        has_slipped = 14 <= number < 19 or 50 <= number < 55
        yield _reading("slipped", number, index * 10 if has_slipped else index)
    for number, index in _register("hourly", 75, hours=1):
        if not (12.5 < number < 13.75 or 48.5 < number < 49.75):
            yield _reading("hourly", number, index)
    for number, index in _register("two-units", 100):
        in_litres = {"index": index * 1000, "unit": "l"} if number < 35 else {"index": index}
        yield _reading("two-units", number, **in_litres)
    for number, index in _register("silent", 55):
        if number <= 15.5:
            yield _reading("silent", number, index)
    for number, index in _register("late-reading", 230):
        yield _reading("late-reading", number, index, sent={10: 68, 46: 58}.get(number))
    for number, index in _register("late-fact", 80):
        yield _reading("late-fact", number, index)


def _exchanged():
    zero = 0  # where the register in use began to count
    for number, index in _register("exchanged", 870):
        if number == 20:
            yield _reading("exchanged", number, index, event="removed")
            zero = index - 200
            yield _reading("exchanged", number, index - zero, event="installed")
            continue
        if number == 55:
            zero = index
        yield _reading("exchanged", number, index - zero)


def _register(meter, index, hours=6):
    """Days since the start, and true indexes. An hour by day uses ten times an hour by night."""
    draw, index = random.Random(meter), Decimal(index)
    for hour in range(DAYS * 24 + 19):
        if hour % hours == 0:
            yield hour / 24, index
        litres = 3 if (hour % 24) < 7 else 30
        index += Decimal(round(litres * (0.7 + 0.6 * draw.random()))) / 1000


def _reading(meter, number, index, unit="m3", sent=None, is_mispartitioned=False, **fields):
    fields = {"meter": meter, "at": _text(day(number)), "index": index, "unit": unit, **fields}
    return Entry("readings.csv", day(sent or number), fields, is_mispartitioned)


def _text(instant):
    return instant.astimezone(ZoneInfo(TIMEZONE)).isoformat()
