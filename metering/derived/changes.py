"""Which figures have changed since an earlier result, and why."""

import polars as pl

from meterstream.metering.inputs import SERIES, Fact
from meterstream.metering.results import KEYS

# A region or a multiplier changes none of these.
_METERED = ("readings", "index_start", "index_end", "covered_seconds", "estimated_edges")
_SHOWN = ("region", "consumption", "quality")
_START_MS, _END_MS = (pl.col(name).to_physical() for name in ("window_start", "window_end"))


def restatements(
    old: pl.DataFrame, new: pl.DataFrame, old_facts: pl.DataFrame, new_facts: pl.DataFrame
) -> pl.DataFrame:
    """The consumption rows whose region, figure or quality differs. The facts are `FACTS`.

    The cause is read from the evidence: a changed ruling within the same run of changed windows,
    a changed fact that holds by then, and otherwise a reading that the earlier result lacked.
    """
    rows = _paired(old, new)
    news = pl.concat(
        one.join(
            other,
            on=("meter", "register", "fact", "value", "valid_from_ms", "valid_to_ms"),
            how="anti",
            nulls_equal=True,
        )
        for one, other in ((new_facts, old_facts), (old_facts, new_facts))
    )
    corrected = pl.col("run").is_in(_runs_with_rulings(rows, news).implode())
    remetered, repriced = (
        _differs(*_METERED),
        _differs("consumption") & _restated(news, Fact.MULTIPLIER),
    )
    wrapped = remetered & _restated(news, Fact.MODULUS)
    by_facts = repriced | wrapped | (_differs("region") & _restated(news, Fact.REGION))
    is_new = pl.col("old_quality").is_null() | pl.col("new_quality").is_null()
    by_facts = pl.when(is_new).then(wrapped).otherwise(by_facts)
    causes = {
        "late reading": ~corrected & ((remetered & ~wrapped) | ~by_facts),
        "correction": corrected & (remetered | ~by_facts),
        "changed facts": by_facts,
    }
    named = (pl.when(holds).then(pl.lit(cause)) for cause, holds in causes.items())
    return rows.filter(_differs(*_SHOWN)).select(
        *KEYS["consumption"],
        *(f"{age}_{name}" for name in _SHOWN for age in ("old", "new")),
        cause=pl.concat_str(named, separator="; ", ignore_nulls=True),
    )


def _paired(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The rows that differ at all, with a number for each `run` of adjacent ones."""
    keys = KEYS["consumption"]
    old, new = (
        rows.select(*keys, pl.exclude(keys).name.prefix(f"{age}_"))
        for age, rows in (("old", old), ("new", new))
    )
    rows = (
        old.join(new, on=keys, how="full", coalesce=True)
        .filter(_differs(*_SHOWN, *_METERED))
        .sort(keys)
    )
    goes_on = pl.all_horizontal(
        _END_MS.shift() == _START_MS, *(pl.col(n).shift() == pl.col(n) for n in SERIES)
    )
    return rows.with_columns(run=(~goes_on.fill_null(False)).cum_sum())


def _differs(*names: str) -> pl.Expr:
    return pl.any_horizontal(
        pl.col(f"old_{name}").ne_missing(pl.col(f"new_{name}")) for name in names
    )


def _restated(news: pl.DataFrame, fact: Fact) -> pl.Expr:
    firsts = news.filter(pl.col("fact") == fact).group_by("meter").agg(pl.min("valid_from_ms"))
    since_ms = pl.col("meter").replace_strict(
        firsts["meter"], firsts["valid_from_ms"], default=None, return_dtype=pl.Int64
    )
    return (since_ms < _END_MS).fill_null(False)


def _runs_with_rulings(rows: pl.DataFrame, news: pl.DataFrame) -> pl.Series:
    rulings = news.filter(pl.col("fact") == Fact.RULING).select(
        "meter", "valid_from_ms", ruled="register"
    )
    near = rows.join(rulings, on="meter").filter(
        pl.col("valid_from_ms").is_between(_START_MS, _END_MS),
        pl.col("ruled").is_null() | (pl.col("ruled") == pl.col("register")),
    )
    return near["run"]
