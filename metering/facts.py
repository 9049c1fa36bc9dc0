"""Dated facts about a meter, and which of them is in force when."""

import numpy as np
import polars as pl

from meterstream.metering.amounts import (
    INDEX_LIMIT_MICRO,
    NANO,
    amount_from_micro,
    amount_text,
    micro_from_text,
)
from meterstream.metering.calendar import BEGINNING_MS, END_MS, Calendar
from meterstream.metering.computation.numbering import TextNumbers
from meterstream.metering.core.records import (
    NO_INDEX,
    CorrectionCode,
    DirectionCode,
    FactKind,
    RoleCode,
    SeriesFact,
)
from meterstream.metering.inputs import (
    FACTS,
    NAME_LIMIT,
    Direction,
    Fact,
    MeterRole,
    Ruling,
)
from meterstream.metering.native import Records
from meterstream.metering.units import base_and_power, conversion

# Facts in the order in which they were stated. Of two on the same subject, the later `stated_ms`
# wins, and then the later offset. Under a retention, a fact that came too late has no effect before
# `applies_from_ms`.
STATED_FACTS = pl.Schema(
    FACTS | dict.fromkeys(("stated_ms", "offset", "applies_from_ms"), pl.Int64())
)
# A later fact with the same values in these columns replaces the earlier one's value and end.
SUBJECT = ("meter", "register", "fact", "valid_from_ms")
WIDER_SUBJECT = ("meter", "fact", "valid_from_ms")  # the same, for any register

_IS_CORRECTION = pl.col("fact") == Fact.RULING
_IS_WITHDRAWAL = _IS_CORRECTION & (pl.col("value") == Ruling.WITHDRAW)
_NO_LIMIT_MS = {"valid_from": BEGINNING_MS, "valid_to": END_MS}
_MULTIPLIER_LIMIT = 10**6
_REASON_LIMIT = 2_000
_KINDS = {kind.name.lower(): kind.value for kind in FactKind}
_CODES = {code.name.lower(): code.value for code in (*DirectionCode, *CorrectionCode, *RoleCode)}
_CODES[Ruling.WITHDRAW.value] = CorrectionCode.NONE.value
_TEXT_FACTS = [Fact.REGION.value, Fact.COMMODITY.value, Fact.REPORT_UNIT.value]
_CONVERSIONS = pl.Schema(
    dict.fromkeys(("base_unit", "report_unit"), pl.String())
    | dict.fromkeys(("power", "numerator", "denominator"), pl.Int64())
)


def ruling_value(ruling: pl.Expr, index: pl.Expr) -> pl.Expr:
    """A correction's `value`: `void`, or `void 112` if it names an index (given as text)."""
    exact = amount_text(amount_from_micro(micro_from_text(index)))
    return pl.concat_str(ruling, exact.fill_null(index), separator=" ", ignore_nulls=True)


def ruling_word(value: pl.Expr) -> pl.Expr:
    return value.str.extract(r"^(\S*)")


def ruled_index(value: pl.Expr) -> pl.Expr:
    """The index that a correction names, as text. Null if it is for all readings of its instant."""
    return value.str.extract(r"(?s)^\S* (.*)")


def multiplier_nano(value: pl.Expr) -> pl.Expr:
    return value.cast(pl.Decimal(38, 9), strict=False).to_physical()


def fact_problem() -> pl.Expr:
    """What is wrong with a row of `FACTS`, in words, or null."""
    fact, value = pl.col("fact"), pl.col("value")
    modulus_fits = micro_from_text(value).is_between(1, INDEX_LIMIT_MICRO)
    finer = value.cast(pl.Decimal(38, 24), strict=False).to_physical() % 10**15
    multiplier_fits = multiplier_nano(value).is_between(1, _MULTIPLIER_LIMIT * NANO) & (finer == 0)
    index = ruled_index(value)
    index_fits = micro_from_text(index).abs() < INDEX_LIMIT_MICRO
    signed = pl.col("by").str.len_chars().is_between(1, NAME_LIMIT)
    explained = pl.col("why").str.len_chars().is_between(1, _REASON_LIMIT)
    return (
        pl.when(fact.is_in(_TEXT_FACTS) & (value.str.len_chars() > NAME_LIMIT))
        .then(pl.format(f"a {{}} has at most {NAME_LIMIT} characters", fact))
        .when((fact == Fact.ROLE) & ~value.is_in([role.value for role in MeterRole]))
        .then(pl.lit("a role is inflow, outflow or customer"))
        .when((fact == Fact.MODULUS) & ~modulus_fits.fill_null(False))
        .then(pl.lit("a modulus is a number above 0 and up to 10^12"))
        .when((fact == Fact.MULTIPLIER) & ~multiplier_fits.fill_null(False))
        .then(pl.lit("a multiplier is a number above 0 and up to 10^6, with at most 9 decimals"))
        .when((fact == Fact.DIRECTION) & ~value.is_in([way.value for way in Direction]))
        .then(pl.lit("a direction is forward, both or resetting"))
        .when(
            (fact == Fact.RULING) & ~ruling_word(value).is_in([ruling.value for ruling in Ruling])
        )
        .then(pl.lit("a ruling is accept, void, baseline or withdraw"))
        .when((fact == Fact.RULING) & (ruling_word(value) == Ruling.WITHDRAW) & index.is_not_null())
        .then(pl.lit("withdraw takes no index, since it ends all corrections of its instant"))
        .when((fact == Fact.RULING) & index.is_not_null() & ~index_fits.fill_null(False))
        .then(pl.lit("the index that a ruling names is a number under 10^12"))
        .when((fact == Fact.RULING) & ~(signed & explained).fill_null(False))
        .then(pl.lit(f"a ruling says by whom and why, in at most {_REASON_LIMIT} characters"))
        .otherwise(scope_problem())
    )


def scope_problem() -> pl.Expr:
    """The part of `fact_problem` that is about where and when a fact holds, not its value."""
    return (
        pl.when(pl.col("register").str.len_chars() > NAME_LIMIT)
        .then(pl.lit(f"a register has at most {NAME_LIMIT} characters"))
        .when(pl.col("valid_to_ms") <= pl.col("valid_from_ms"))
        .then(pl.lit("valid_to is exclusive, and must be after valid_from"))
    )


def validity_moments(calendar: Calendar) -> list[pl.Expr]:
    """`valid_from` and `valid_to` as results show them: null where a fact has no such limit."""
    return [
        calendar.moment(pl.col(f"{name}_ms").replace(no_limit_ms, None)).alias(name)
        for name, no_limit_ms in _NO_LIMIT_MS.items()
    ]


def validity_ms() -> list[pl.Expr]:
    """The inverse of `validity_moments`."""
    return [
        pl.col(name).to_physical().fill_null(no_limit_ms).alias(f"{name}_ms")
        for name, no_limit_ms in _NO_LIMIT_MS.items()
    ]


def stated_in_order(facts: pl.DataFrame) -> pl.DataFrame:
    """A file's facts as `STATED_FACTS`."""
    return facts.with_columns(
        stated_ms=pl.lit(0, pl.Int64),
        offset=pl.int_range(pl.len()),
        applies_from_ms=pl.lit(BEGINNING_MS, pl.Int64),
    )


def without_repeats(facts: pl.DataFrame) -> pl.DataFrame:
    """Drop each fact that repeats the only thing said on its subject so far.

    A producer that sends `region north` again every night then causes no revision.
    """
    if facts.is_empty():
        return facts
    said = pl.struct("value", "valid_to_ms").rle_id()
    is_change = (pl.int_range(pl.len()) == 0) | (said > 0)
    facts, is_change = facts.sort("offset"), is_change.over(SUBJECT)
    if facts.select(_IS_CORRECTION.any()).item():
        # A correction for all registers and one for a single register replace each other. Making
        # the first again is then a change.
        has_both = pl.col("register").is_null().rle_id() > 0
        is_new = pl.struct("register", "value").rle_id().is_first_distinct()
        is_change |= _IS_CORRECTION & (has_both & is_new).over(WIDER_SUBJECT)
    return facts.filter(is_change)


def series_facts(facts: pl.DataFrame, series: pl.DataFrame, texts: TextNumbers) -> Records:
    """`STATED_FACTS` as the core's records. `series` has the `SERIES_NAMES` of each `series`."""
    if facts.is_empty() or (relevant := facts.join(series, on="meter", how="semi")).is_empty():
        return SeriesFact.none()
    fact, value = pl.col("fact"), pl.col("value")
    rows = _with_conversions(_ranked(relevant, series), series)
    names = rows.select(pl.when(fact.is_in(_TEXT_FACTS)).then(value)).to_series()
    named_index = pl.when(fact == Fact.RULING).then(micro_from_text(ruled_index(value)))
    numbers = rows.with_columns(
        pl.col("power", "numerator", "denominator").fill_null(0),
        index_micro=named_index.fill_null(NO_INDEX),
        value=pl.when(fact.is_in(_TEXT_FACTS))
        .then(pl.Series(texts.numbers(names)))
        .when(fact == Fact.MODULUS)
        .then(micro_from_text(value))
        .when(fact == Fact.MULTIPLIER)
        .then(multiplier_nano(value))
        .otherwise(ruling_word(value).replace_strict(_CODES, default=1)),
    ).select(SeriesFact.dtype.names)
    matrix = np.ascontiguousarray(numbers.cast(pl.Int64).to_numpy(order="c"))
    return matrix.reshape(-1).view(SeriesFact.dtype)


def _with_conversions(rows: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """For each fact that states a report unit, how its series' base unit converts into that."""
    rows = rows.join(series.select("series", "base_unit"), on="series", maintain_order="left")
    rows = rows.with_columns(report_unit=pl.when(pl.col("fact") == Fact.REPORT_UNIT).then("value"))
    pairs, conversions = ["base_unit", "report_unit"], []
    for base_unit, unit in rows.select(pairs).drop_nulls().unique().rows():
        (base, power), factor = base_and_power(unit), conversion(base_unit, unit) or 0
        ratio = factor.as_integer_ratio()
        conversions.append((base_unit, unit, power if base == base_unit else -1, *ratio))
    known = pl.DataFrame(conversions, _CONVERSIONS, orient="row")
    return rows.join(known, on=pairs, how="left", maintain_order="left")


def timeline(facts: pl.DataFrame, fact: Fact, series: pl.DataFrame) -> pl.DataFrame:
    """Each change of one fact: `series`, `from_ms`, and `value`, which is null where none holds."""
    rows = _ranked(facts.filter(pl.col("fact") == fact), series)
    edges = pl.concat(rows.select("series", at_ms=edge) for edge in ("from_ms", "until_ms"))
    edges = edges.unique().sort("series", "at_ms").with_row_index("edge")
    # End each fact where a stronger one with no end begins. Otherwise 1,000 daily facts with no
    # `valid_to` would all hold on the last day, and half a million pairs would be listed.
    open_from_ms = pl.when(pl.col("until_ms") == END_MS).then("from_ms").otherwise(END_MS)
    outranked_ms = open_from_ms.cum_min(reverse=True).shift(-1, fill_value=END_MS).over("series")
    rows = rows.with_columns(until_ms=pl.min_horizontal("until_ms", outranked_ms))
    for name, at_ms in (("first", "from_ms"), ("end", "until_ms")):
        numbers = edges.rename({"edge": name, "at_ms": at_ms})
        rows = rows.join(numbers, on=("series", at_ms), maintain_order="left")
    strongest = (
        rows.filter(pl.col("first") < pl.col("end"))
        .select(
            edge=pl.int_ranges("first", "end", dtype=pl.UInt32),
            value=pl.when(~_IS_WITHDRAWAL).then("value"),
        )
        .explode("edge")
        .unique("edge", keep="last")
    )
    return (
        edges.filter(pl.col("at_ms") != END_MS)
        .join(strongest, on="edge", how="left", maintain_order="left")
        .select("series", from_ms="at_ms", value="value")
    )


def _ranked(facts: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """Each series' facts, with when they take effect (`from_ms`, `until_ms`), the weakest first.

    A fact for the register outranks one for the whole meter. After that, the later start wins.
    All corrections are kept, in the order stated, since the last few can count together.
    """
    is_instant, applies_ms = pl.col("kind") >= FactKind.RULING, pl.col("applies_from_ms")
    replaced_ms = applies_ms.cum_min(reverse=True).shift(-1, fill_value=END_MS).over(SUBJECT)
    return (
        without_repeats(facts)
        .with_columns(kind=pl.col("fact").replace_strict(_KINDS, return_dtype=pl.Int64))
        .filter(~is_instant | (applies_ms == BEGINNING_MS))  # a late correction has no effect
        .sort("stated_ms", "offset")
        .with_columns(
            from_ms=pl.max_horizontal("valid_from_ms", applies_ms),
            until_ms=pl.min_horizontal("valid_to_ms", pl.when(~_IS_CORRECTION).then(replaced_ms)),
        )
        .filter(pl.col("from_ms") < pl.col("until_ms"))
        .join(series.select("series", "meter", own="register"), on="meter")
        .filter(pl.col("register").is_null() | (pl.col("register") == pl.col("own")))
        .sort(
            "series",
            "kind",
            pl.col("register").is_not_null() & ~is_instant,
            "valid_from_ms",
            "stated_ms",
            "offset",
        )
    )


def standing(facts: pl.DataFrame) -> pl.DataFrame:
    """The latest fact on each subject, as sorted `FACTS`.

    Under a retention, it leaves out what never took effect: a correction that came too late, and a
    late fact whose validity had already ended.
    """
    is_void = _IS_CORRECTION & (pl.col("applies_from_ms") != BEGINNING_MS)
    # An instant's last corrections do not replace each other if each voids one index.
    voids_one = _IS_CORRECTION & pl.col("value").str.starts_with(f"{Ruling.VOID} ")
    latest = (
        facts.filter(~is_void)
        .sort("stated_ms", "offset")
        .filter(
            pl.struct(SUBJECT).is_last_distinct() | voids_one.cum_min(reverse=True).over(SUBJECT)
        )
        .unique([*SUBJECT, "value"], keep="last")
    )
    since_ms = pl.max_horizontal("valid_from_ms", "applies_from_ms")
    held = latest.with_columns(valid_from_ms=since_ms).filter(since_ms < pl.col("valid_to_ms"))
    return held.select(FACTS.names()).sort(FACTS.names())


def corrections_without_reading(facts: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """The corrections among `facts` that match no reading."""
    rulings = facts.filter(_IS_CORRECTION).with_row_index()
    if rulings.is_empty():
        return rulings
    named_micro = micro_from_text(ruled_index(pl.col("value")))
    pairs = rulings.join(readings, left_on=("meter", "valid_from_ms"), right_on=("meter", "at_ms"))
    matched = pairs.filter(
        pl.col("register").is_null() | (pl.col("register") == pl.col("register_right")),
        # A correction may name 0.112 (m3) for a reading that was sent as 112 (l).
        ruled_index(pl.col("value")).is_null()
        | pl.any_horizontal(
            named_micro * up == pl.col("index_micro").cast(pl.Int128) * down
            for up, down in ((1, 1), (1000, 1), (1, 1000), (10**6, 1), (1, 10**6))
        ),
    )
    return rulings.join(matched, on="index", how="anti")
