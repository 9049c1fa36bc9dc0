"""Guesses which columns hold an index or usage, and in which unit."""

import re
from collections.abc import Sequence

import polars as pl

from meterstream.files.columns.candidates import Column
from meterstream.files.columns.headings import bare_unit, unit_at
from meterstream.files.columns.usage_check import heading_kind
from meterstream.files.sheets import Sheet
from meterstream.metering.units import summed_unit

_NO_AMOUNT = re.compile(
    r"cost|charges|price|tax|amount|kost|preis|betrag|bedrag|prix|prijs|\bpris|precio|prezzo|preço"
    r"|\bcena|hinta|co[uû]t|montant|importe\b|[$€£%°]|\b(?:eur|usd|gbp|chf|dkk|nok|sek)\b"
    r"|(?:/|\b(?:per|pro|par|je) ) ?(?:[km]?wh|m3|m³|therm)|^(?:tari\w+|rate)\W*(?:kwh|m3|m³)?\W*$"
    r"|\b(?:max|min)(?:\b|im)|temp|coeff|factor|volt|rssi|batter|^(?:table|row|line)$"
    r"|^[0-9]{1,2}:[0-9]{2}"
)
_PEAK = re.compile(r"peak|spitze|höchst|piek|pointe|m[aá]x")
_VALUE = re.compile(r"val(?:ue|eur|or)|wert|waarde|volume|energ|quantity|menge")
_PREVIOUS = re.compile(r"start|begin|d[eé]but|inicio|inizio|previous")


def amounts_among(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """The columns that could be amounts: those headed like one, if there are any."""
    numbers = [
        column
        for column in columns
        if column.is_numeric and not (column.is_id or _NO_AMOUNT.search(column.words))
        if not (
            _is_rate(sheet, column) and _PEAK.search(column.words)
        )  # `Peak (kWh)` is a register
        if len(column.text) < 3 or column.text.n_unique() > 1
    ]
    return [column for column in numbers if is_named(sheet, column)] or [
        column
        for column in numbers
        if len(column.text) < 5 or not (column.numbers.diff() == 10**6).all()  # the row's number
    ]


def likely_amounts(
    sheet: Sheet, amounts: Sequence[Column], has_two_times: bool
) -> list[tuple[str, list[Column]]]:
    """The columns to try as `index` and as `usage`, the likelier first.

    A trial rules out an index more reliably than usage, so that comes first. But 20 and 30, each
    with a start and an end, are two amounts unless the heading says otherwise.
    """
    indexes = [
        column
        for column in amounts
        if not (_is_rate(sheet, column) or _PREVIOUS.search(column.words))
        if not any(_lags(column, other) for other in amounts)
    ]
    usages = [
        column
        for column in sorted(amounts, key=lambda column: heading_kind(column.name) != "usage")
        if len(amounts) == 1 or (is_named(sheet, column) and heading_kind(column.name) != "index")
    ]
    first = [c for c in indexes if not has_two_times or named_as(c) == "index"]
    return [("index", first), ("usage", usages), ("index", [c for c in indexes if c not in first])]


def as_registers(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """Those to read side by side: each states its unit, and none counts what another does."""
    stated = [column for column in columns if stated_unit(sheet, column) and "," not in column.name]
    # 0.5 kWh and 2 kW are the same quarter of an hour.
    stated = [column for column in stated if not _is_rate(sheet, column)] or stated
    if len(stated) > 2:
        total = pl.DataFrame({c.name: c.numbers for c in stated}).sum_horizontal()
        parts = [
            c for c in stated if not ((2 * c.numbers - total).abs() <= total.abs() / 100).all()
        ]
        stated = parts if len(parts) == len(stated) - 1 else stated
    return stated or list(columns[:1])


def named_as(column: Column) -> str | None:
    """`index` or `usage`, if the heading says which. A total can be the meter's, or a month's."""
    kind = heading_kind(column.name)
    return kind if kind == heading_kind(re.sub("(?i)total|gesamt", "", column.name)) else None


def is_named(sheet: Sheet, column: Column) -> bool:
    return bool(
        stated_unit(sheet, column) or heading_kind(column.name) or _VALUE.search(column.words)
    )


def stated_unit(sheet: Sheet, column: Column) -> str | None:
    """The unit anywhere in the heading, such as `Power (kW) mean`, which a run would not find."""
    units = _units_in(column.name)
    return unit_at(sheet, column.position, "usage") or (units.pop() if len(units) == 1 else None)


def _units_in(text: str) -> set[str]:
    """The units among a text's words. A single letter counts in brackets, after `in` or last."""
    spaced = re.sub(r"_|(?<=[a-z]{2})(?=[A-Z])", " ", text)
    words = re.findall(r"\w+/\w+|\w{2,}|(?:(?<=[(\[])|(?<=\b[ie]n ))[Wl]\b|(?<= )W$", spaced)
    return set(filter(None, map(bare_unit, words)))


def _is_rate(sheet: Sheet, column: Column) -> bool:
    return bool(summed_unit(stated_unit(sheet, column) or ""))


def _lags(column: Column, other: Column) -> bool:
    """Whether it repeats the other's previous value, as 100, 112, 125 does of 112, 125, 131."""
    if not (column.numbers < other.numbers).any() or (column.numbers > other.numbers).any():
        return False
    repeats = max((column.numbers == other.numbers.shift(rows)).sum() for rows in (1, -1))
    return 2 * repeats >= len(column.text)
