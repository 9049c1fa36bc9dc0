"""The meters file: facts about each meter or register, and when they hold."""

import logging
import re
import shlex
from dataclasses import replace
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path

import polars as pl

from meterstream.files.cells.dates import clock_times, date_convention, learn_date_order, stated_end
from meterstream.files.cells.local_times import instants
from meterstream.files.cells.numbers import decimal_convention, learn_decimal, plain_number
from meterstream.files.columns.headings import MissingColumnsError, Vocabulary
from meterstream.files.formats import sheets_of
from meterstream.files.options import METER_KEYS, ReadOptions
from meterstream.files.rows import joined_cell, name_text
from meterstream.files.sheets import LINE, Sheet, excerpt, refuse_first
from meterstream.files.sources.paths import Source, find_sources
from meterstream.metering.amounts import amount_text
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.facts import SUBJECT, fact_problem, scope_problem
from meterstream.metering.inputs import (
    FACTS,
    METER_FACTS,
    NAME_LIMIT,
    NUMERIC_FACTS,
    Fact,
    origin_text,
)
from meterstream.metering.units import canonical_unit

_FACTS = [fact.value for fact in METER_FACTS]
_KEYWORDS = [Fact.DIRECTION.value, Fact.COMMODITY.value, Fact.ROLE.value]
# Other systems' names for these columns. They may mean something else, so they only get a warning.
_LOOKALIKES = {
    "register": ("channel", "obis", "tariff"),
    "region": ("zone", "district", "area", "dma"),
    "modulus": ("rollover", "dials", "digits", "maxindex", "modulo"),
    "multiplier": ("factor", "scale", "ratio", "ctratio", "constant", "calorificvalue", "mult",
                   "ct", "pulsevalue", "pulseweight", "faktor", "facteur"),
    "direction": ("flowdirection", "bidirectional"),
    "commodity": ("medium", "media", "utility", "fuel", "service", "energytype", "sparte"),
    "report_unit": ("unit", "units", "uom", "billingunit", "outputunit"),
    "role": ("bulk", "boundary", "isbulk"),
    "valid_from": ("from", "start", "startdate", "since", "effectivefrom", "effectivedate"),
    "valid_to": ("to", "end", "enddate", "until", "validuntil", "effectiveto", "expires",
                 "validtill"),
}  # fmt: skip
_LIMITS = ("valid_from", "valid_to")


def read_meters(path: Path | Source, options: ReadOptions, calendar: Calendar) -> pl.DataFrame:
    """Return rows of `FACTS`.

    One bad or contradictory row refuses the file, or a bill could be wrong.
    """
    # These options describe only the readings.
    options = replace(options, format=None, sheets=(), no_headings=False)
    vocabulary = _vocabulary(options)
    facts = pl.concat(
        _facts(list(sheets), vocabulary, options, calendar)
        for source in find_sources([path])
        for _, sheets in groupby(sheets_of(source, vocabulary, options), lambda sheet: sheet.name)
    )
    first = pl.first("origin").over(SUBJECT)
    refuse_first(
        facts,
        pl.when(pl.col("value") != pl.first("value").over(SUBJECT))
        .then(
            pl.format("meter '{}' has another {} for the same time at {}", "meter", "fact", first)
        )
        .when(pl.col("valid_to_ms") != pl.first("valid_to_ms").over(SUBJECT))
        .then(
            pl.format("meter '{}' has another valid_to for this {} at {}", "meter", "fact", first)
        ),
    )
    return facts.unique(SUBJECT, maintain_order=True).select(FACTS.names())


def _vocabulary(options: ReadOptions) -> Vocabulary:
    """`--column meter=...` and the like may be meant for the readings alone, so are optional."""
    given = {key: heading for key, heading in options.columns.items() if key in METER_KEYS}
    usual = Vocabulary(METER_KEYS, {}, ())
    # Readings often name their register under "Direction", which here is a fact of its own.
    if usual.keys_of(given.get("register", "")) - given.keys():
        del given["register"]
    optional = ("meter", "register", "region", "commodity")
    return Vocabulary(METER_KEYS, given, (("meter",), _FACTS), optional)


def _facts(
    sheets: list[Sheet], vocabulary: Vocabulary, options: ReadOptions, calendar: Calendar
) -> pl.DataFrame:
    rows = pl.concat(_keyed_cells(sheet, vocabulary) for sheet in sheets)
    _warn_of_unused(sheets[-1], vocabulary)
    rows = rows.with_columns(valid_to=stated_end(pl.col("valid_to")))
    prefix = sheets[0].origin_prefix
    dates, decimal = date_convention(options), decimal_convention(options)
    stated_times = pl.concat(rows.select(LINE, text=name) for name in _LIMITS)
    dotted = learn_date_order(dates, stated_times, sheets[0])
    for fact in NUMERIC_FACTS:
        learn_decimal(decimal, rows.select(LINE, text=fact.value), sheets[0], dotted)
    limits_ms = {
        f"{name}_ms": instants(clock_times(rows[name], dates.settled()), calendar)["at_ms"]
        for name in _LIMITS
    }

    text, start, end = pl.col("text"), pl.col("valid_from"), pl.col("valid_to")
    number = plain_number(text, decimal.settled()).cast(pl.Decimal(38, 24), strict=False)
    facts = (
        rows.with_columns(**limits_ms, origin_prefix=pl.lit(prefix))
        .with_columns(origin=origin_text())
        .unpivot(
            _FACTS,
            index=["meter", "register", *_LIMITS, *limits_ms, "origin", LINE],
            variable_name="fact",
            value_name="text",
        )
        .drop_nulls("text")
        .sort(LINE, maintain_order=True)
        .with_columns(
            value=pl.when(pl.col("fact").is_in(NUMERIC_FACTS))
            .then(amount_text(number))
            .when(pl.col("fact").is_in(_KEYWORDS))
            .then(text.str.to_lowercase())
            .when(pl.col("fact") == Fact.REPORT_UNIT)
            .then(canonical_unit(text.str.normalize("NFKC")))
            .otherwise(text)
        )
    )
    facts = facts.with_columns(pl.lit(None, pl.String).alias(n) for n in ("by", "why"))
    refuse_first(
        facts,
        pl.when(pl.col("meter").is_null())
        .then(pl.lit("the meter is empty"))
        .when(pl.col("meter").str.len_chars() > NAME_LIMIT)
        .then(pl.lit(f"a meter has at most {NAME_LIMIT} characters"))
        .when(start.is_not_null() & pl.col("valid_from_ms").is_null())
        .then(pl.format("valid_from '{}' is not a date", excerpt(start)))
        .when(end.is_not_null() & pl.col("valid_to_ms").is_null())
        .then(pl.format("valid_to '{}' is not a date", excerpt(end)))
        .otherwise(scope_problem())
        .fill_null(pl.format("{}, not '{}'", fact_problem(), excerpt(text))),
    )
    return facts.with_columns(
        pl.col("valid_from_ms").fill_null(BEGINNING_MS), pl.col("valid_to_ms").fill_null(END_MS)
    )


def _warn_of_unused(sheet: Sheet, vocabulary: Vocabulary) -> None:
    """Warn of unused columns that look like facts: an ignored multiplier would skew a bill."""
    used = {position for positions in vocabulary.layout(sheet).values() for position in positions}
    keys = {
        word: key for key, words in _LOOKALIKES.items() for word in (key.replace("_", ""), *words)
    }
    for position, heading in enumerate(sheet.headings):
        words = re.findall(r"[^\W\d_]+", heading[:80].casefold())
        alike = get_close_matches("".join(words), keys, n=1, cutoff=0.85)
        alike += [word for word in words if keys.get(word) == "multiplier" or word in _FACTS]
        if alike and position not in used and vocabulary.given.get(keys[alike[0]]) != "":
            key, shown = keys[alike[0]], "".join(filter(str.isprintable, heading.strip()[:80]))
            logging.getLogger(__name__).warning(
                "Warning: the column %r of %s is not used. If it holds the %s, name it with %s",
                shown,
                sheet.name,
                key,
                shlex.join(["--column", f"{key}={shown}"]),
            )


def _keyed_cells(sheet: Sheet, vocabulary: Vocabulary) -> pl.DataFrame:
    refuse_first(sheet.flawed_rows(), pl.col("detail"))
    layout = vocabulary.layout(sheet)
    if "meter" not in layout:
        raise MissingColumnsError(sheet, ["meter"])
    if layout.keys().isdisjoint(_FACTS):
        raise MissingColumnsError(sheet, _FACTS)
    cells = {key: joined_cell(sheet, positions) for key, positions in layout.items()}
    absent = pl.lit(None, pl.String)
    return sheet.cells.select(
        LINE, **{key: name_text(cells.get(key, absent)) for key in METER_KEYS}
    )
