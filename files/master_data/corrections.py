"""The corrections file, in which an operator overrules the verdicts on single readings."""

from pathlib import Path

import polars as pl

from meterstream.files.cells.dates import clock_times, date_convention, learn_date_order
from meterstream.files.cells.local_times import instants
from meterstream.files.cells.numbers import decimal_convention, learn_decimal, plain_number
from meterstream.files.columns.headings import Vocabulary
from meterstream.files.master_data.keyed import keyed_rows, keyed_sheets
from meterstream.files.options import AMOUNT_KEYS, ReadOptions
from meterstream.files.sheets import LINE, excerpt, refuse_first
from meterstream.files.sources.paths import Source
from meterstream.metering.calendar import END_MS, Calendar
from meterstream.metering.facts import fact_problem, ruling_value
from meterstream.metering.inputs import FACTS, NAME_LIMIT, Fact

_REQUIRED = ("meter", "at", "ruling", "by", "why")
# If a column that names the value were ignored, `void` would take out the right reading too.
_AMOUNTS = (*AMOUNT_KEYS, "value")
_OPTIONAL = ("register", *_AMOUNTS)
_VOCABULARY = Vocabulary((*_REQUIRED, *_OPTIONAL), {}, (("meter",), ("ruling",)))


def read_corrections(path: Path | Source, options: ReadOptions, calendar: Calendar) -> pl.DataFrame:
    """Rows of `FACTS` in the file's order, so that a later one replaces an earlier one."""
    sheets = keyed_sheets(path, _VOCABULARY, options)
    rows, dates = keyed_rows(sheets, _VOCABULARY, _REQUIRED), date_convention(options)
    rows = rows.with_columns(index=pl.coalesce(_AMOUNTS))
    dotted = learn_date_order(dates, rows.select(LINE, text="at"), sheets[0])
    decimal = decimal_convention(options)
    learn_decimal(decimal, rows.select(LINE, text="index"), sheets[0], dotted)
    index = pl.coalesce(plain_number(pl.col("index"), decimal.settled()), "index")
    times = instants(clock_times(rows["at"], dates.settled()), calendar)
    facts = rows.with_columns(
        times["repeat_ms"],
        fact=pl.lit(Fact.RULING.value),
        value=ruling_value(pl.col("ruling").str.to_lowercase().fill_null(""), index),
        valid_from_ms=times["at_ms"],
        valid_to_ms=pl.lit(END_MS, pl.Int64),
    )
    at = excerpt(pl.col("at").fill_null(""))
    refuse_first(
        facts,
        pl.when(~pl.col("meter").str.len_chars().is_between(1, NAME_LIMIT).fill_null(False))
        .then(pl.lit(f"a meter has 1 to {NAME_LIMIT} characters"))
        .when(pl.col("valid_from_ms").is_null())
        .then(pl.format("'{}' is not a time", at))
        .when(pl.col("repeat_ms") > 0)
        .then(pl.format("{} occurs twice; add its offset, as in +01:00", at))
        .otherwise(fact_problem()),
    )
    return facts.select(FACTS.names())
