"""The meters file: each meter's region, modulus and multiplier, and since when."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

import polars as pl

from meterstream.files.dates import clock_times, date_convention, learn_date_order
from meterstream.files.formats import sheets_of
from meterstream.files.headings import Vocabulary, missing_columns
from meterstream.files.local_times import instants
from meterstream.files.numbers import decimal_convention, learn_decimal, plain_number
from meterstream.files.options import METER_KEYS, ReadOptions
from meterstream.files.rows import joined_cell, name_text
from meterstream.files.sheets import LINE, Sheet, excerpt, refuse_first
from meterstream.files.sources import find_sources
from meterstream.metering.amounts import amount_text
from meterstream.metering.calendar import BEGINNING_MS, Calendar
from meterstream.metering.facts import fact_problem
from meterstream.metering.inputs import FACTS, NAME_LIMIT, Fact, origin_text

_FACTS = [fact.value for fact in Fact if fact is not Fact.RULING]
_STATEMENT = ("meter", "fact", "valid_from_ms")


def read_meters(path: Path, options: ReadOptions, calendar: Calendar) -> pl.DataFrame:
    """Rows of `FACTS`. One bad or contradictory row refuses the file: it would skew a bill."""
    options = replace(options, format=None, sheets=())  # those describe the readings
    given = {key: heading for key, heading in options.columns.items() if key in METER_KEYS}
    # A heading given for the meter or the region may be meant for the readings alone.
    vocabulary = Vocabulary(METER_KEYS, given, (("meter",), _FACTS), optional=("meter", "region"))
    facts = pl.concat(
        _facts(list(sheets), vocabulary, options, calendar)
        for source in find_sources([path])
        for _, sheets in groupby(sheets_of(source, vocabulary, options), lambda sheet: sheet.name)
    )
    first = pl.first("origin").over(_STATEMENT)
    refuse_first(
        facts,
        pl.when(pl.col("value") != pl.first("value").over(_STATEMENT)).then(
            pl.format("meter '{}' has another {} for the same time at {}", "meter", "fact", first)
        ),
    )
    return facts.unique(_STATEMENT, maintain_order=True).select(FACTS.names())


def _facts(
    sheets: list[Sheet], vocabulary: Vocabulary, options: ReadOptions, calendar: Calendar
) -> pl.DataFrame:
    rows = pl.concat(_keyed_cells(sheet, vocabulary) for sheet in sheets)
    prefix = sheets[0].origin_prefix
    dates, decimal = date_convention(options), decimal_convention(options)
    dotted = learn_date_order(dates, rows.select(LINE, text="valid_from"), prefix)
    for fact in (Fact.MODULUS, Fact.MULTIPLIER):
        learn_decimal(decimal, rows.select(LINE, text=fact.value), sheets[0], dotted)
    starts = instants(clock_times(rows["valid_from"], dates.settled()), calendar)["at_ms"]

    text, start = pl.col("text"), pl.col("valid_from")
    number = plain_number(text, decimal.settled()).cast(pl.Decimal(38, 24), strict=False)
    facts = (
        rows.with_columns(valid_from_ms=starts, origin_prefix=pl.lit(prefix))
        .with_columns(origin=origin_text())
        .unpivot(
            _FACTS,
            index=["meter", "valid_from", "valid_from_ms", "origin", LINE],
            variable_name="fact",
            value_name="text",
        )
        .drop_nulls("text")
        .sort(LINE, maintain_order=True)
        .with_columns(
            value=pl.when(pl.col("fact") == Fact.REGION).then(text).otherwise(amount_text(number))
        )
    )
    facts = facts.with_columns(pl.lit(None, pl.String).alias(n) for n in ("register", "by", "why"))
    refuse_first(
        facts,
        pl.when(pl.col("meter").is_null())
        .then(pl.lit("the meter is empty"))
        .when(pl.col("meter").str.len_chars() > NAME_LIMIT)
        .then(pl.lit(f"a meter has at most {NAME_LIMIT} characters"))
        .when(start.is_not_null() & pl.col("valid_from_ms").is_null())
        .then(pl.format("valid_from '{}' is not a date", excerpt(start)))
        .otherwise(pl.format("{}, not '{}'", fact_problem(), excerpt(text))),
    )
    return facts.with_columns(pl.col("valid_from_ms").fill_null(BEGINNING_MS))


def _keyed_cells(sheet: Sheet, vocabulary: Vocabulary) -> pl.DataFrame:
    refuse_first(sheet.flawed_rows(), pl.col("detail"))
    layout = vocabulary.layout(sheet)
    if "meter" not in layout:
        raise missing_columns(sheet, layout, ["meter"])
    if layout.keys().isdisjoint(_FACTS):
        raise missing_columns(sheet, layout, _FACTS)
    cells = {key: joined_cell(sheet, positions) for key, positions in layout.items()}
    absent = pl.lit(None, pl.String)
    return sheet.cells.select(
        LINE, **{key: name_text(cells.get(key, absent)) for key in METER_KEYS}
    )
