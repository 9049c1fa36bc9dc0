"""Finds what new readings and facts change, by evaluating series as they were and as they are.

A series is replayed from the carry before its news, and only until the two evaluations reach
the same carry. If they have not, it is tried again over a longer stretch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from meterstream.lake.carries import agreeing, carries_before, daily_carries
from meterstream.lake.statements import Statements
from meterstream.lake.workspace import KNOWN_SERIES, NUMBERED, Workspace
from meterstream.metering.calendar import END_MS
from meterstream.metering.carry import CARRY
from meterstream.metering.changes import Change, change_in
from meterstream.metering.evaluation import Evaluation
from meterstream.metering.inputs import SERIES, Fact
from meterstream.metering.results import KEYS, Results, schemas
from meterstream.metering.rules import WITNESSES

_READINGS_AT_A_TIME = 750_000
_CARRIES_AT_A_TIME = 200_000
_WIDENING = 4


@dataclass(frozen=True)
class Revision:
    consumption: Change
    series: pl.DataFrame  # all, as KNOWN_SERIES
    silences: pl.DataFrame  # all
    attendance_from_ms: int  # who was expected before this instant has not changed
    replayed: int  # readings, those of a second try included


def replay(
    workspace: Workspace,
    series: pl.DataFrame,
    news: pl.DataFrame,
    facts: Statements,
    on_progress: Callable[[int, int], None],
) -> Revision:
    """Bring the series, their carries and their silences up to date.

    `news` counts the new readings of each series and date `number`.
    """
    run = _Replay(workspace, _extended(series, news), facts)
    due = pl.concat(
        [news.select("series", "number", lasting=False), _dated(workspace, run.series, facts.news)]
    ).with_columns(reach=pl.lit(1, pl.Int64))
    total = due["series"].n_unique()
    while len(due):
        stretches = _stretches(due, run.series)
        outcomes, done = [], total - len(stretches)
        for some in _shares(stretches):
            on_progress(done, total)
            outcomes.append(run.attempt(some))
            done += len(some)
        due = _still_due(due, pl.concat(outcomes))
        run.flush()
    return run.conclude()


def _extended(series: pl.DataFrame, news: pl.DataFrame) -> pl.DataFrame:
    """With `new_first` and `new_last`, which take the new readings in."""
    reach = news.group_by("series").agg(
        new_first=pl.min("number"), new_last=pl.max("number"), added=pl.sum("len")
    )
    return series.join(reach, on="series", how="left").with_columns(
        new_first=pl.min_horizontal("first", "new_first"),
        new_last=pl.max_horizontal("last", "new_last"),
        count=pl.sum_horizontal("count", "added"),
    )


def _dated(workspace: Workspace, series: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Facts as news of their meters' series. All but rulings last to the series' end."""
    rows = facts.join(series, on="meter")
    since_ms = rows["valid_from_ms"]
    if len(rows):
        first, last = rows.select(pl.min("new_first"), pl.max("new_last")).row(0)
        since_ms = since_ms.clip(workspace.dates.start_ms(first), workspace.dates.end_ms(last))
    return rows.select(
        "series",
        number=pl.lit(workspace.dates.numbers_at(since_ms - 1)).clip("new_first", "new_last"),
        lasting=pl.col("fact") != Fact.RULING,
    )


def _stretches(due: pl.DataFrame, series: pl.DataFrame) -> pl.DataFrame:
    """For each series, from its earliest news to `reach` dates past the news that follows on."""
    number, reach = pl.col("number"), pl.col("reach")
    is_apart = (number.diff() > reach).fill_null(False)
    return (
        due.sort("series", "number")
        .filter(is_apart.cum_sum().over("series") == 0)
        .group_by("series")
        .agg(start=number.min(), stop=(number + reach).max(), lasting=pl.any("lasting"))
        .join(series, on="series")
        .with_columns(
            stop=pl.when("lasting")
            .then("new_last")
            .otherwise(pl.min_horizontal("stop", "new_last"))
        )
    )


def _shares(stretches: pl.DataFrame) -> list[pl.DataFrame]:
    """Series are independent, so taking them a share at a time only bounds the memory."""
    dates = pl.col("stop") - pl.col("start") + 1
    a_date = pl.col("count") / (pl.col("new_last") - pl.col("new_first") + 1)
    rows = dates * (a_date + WITNESSES * a_date.clip(None, 1))
    return (
        stretches.sort("series")
        .with_columns(share=rows.cum_sum() // _READINGS_AT_A_TIME)
        .partition_by("share")
    )


def _still_due(due: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    settled = pl.col("settled")
    return (
        due.join(outcomes, on="series")
        .filter(~settled | (pl.col("number") > pl.col("stop")))
        .with_columns(reach=pl.when(settled).then(1).otherwise(pl.col("reach") * _WIDENING))
        .select(due.columns)
    )


class _Replay:
    def __init__(self, workspace: Workspace, series: pl.DataFrame, facts: Statements) -> None:
        self._workspace, self.series, self._facts = workspace, series, facts
        self._changes: dict[str, list[Change]] = {"consumption": [], "silences": []}
        self._carries: list[pl.DataFrame] = []
        self._replayed = 0
        self._moved_ms = [END_MS, *facts.news["valid_from_ms"].bottom_k(1)]

    def attempt(self, stretches: pl.DataFrame) -> pl.DataFrame:
        """Keep the changes of the series that are `settled` by their stretch's `stop`."""
        workspace = self._workspace
        starts = carries_before(workspace, stretches)
        readings = workspace.rows_in(workspace.readings, stretches)
        self._replayed += len(readings)
        old = readings.filter(pl.col("build") < workspace.build)
        before = self._evaluate(stretches, old, self._facts.before, starts)
        after = self._evaluate(stretches, readings, self._facts.after, starts)
        carries = daily_carries(workspace, after, readings, starts)
        settled = pl.col("stop") == pl.col("new_last")
        if not stretches.select(settled.all()).item():
            old_carries = daily_carries(workspace, before, old, starts)
            same = agreeing(pl.concat([starts, old_carries]), pl.concat([starts, carries]))
            settled |= pl.col("series").is_in(same.implode())
        done = stretches.filter(settled)
        self._keep(done, before.results(), after.results())
        self._carries.append(carries.join(done, on="series", how="semi"))
        if sum(map(len, self._carries)) > _CARRIES_AT_A_TIME:
            self.flush()
        return stretches.select("series", "stop", settled=settled)

    def flush(self) -> None:
        if self._carries:
            self._workspace.carries.append(pl.concat(self._carries))
            self._carries = []

    def conclude(self) -> Revision:
        silences, series = self._workspace.silences.read(), self.series
        change = self._joined("silences")
        if len(change.written) or len(change.withdrawn):
            silences = applied(silences, change, KEYS["silences"])
            self._workspace.silences.replace(silences)
            for rows in (change.written, change.withdrawn):
                self._moved_ms.extend(rows["last_at"].to_physical().bottom_k(1))
        series = series.with_columns(first="new_first", last="new_last").select(
            KNOWN_SERIES.names()
        )
        if self._changes["consumption"]:
            self._workspace.series.replace(series)
        return Revision(
            self._joined("consumption"), series, silences, min(self._moved_ms), self._replayed
        )

    def _evaluate(
        self,
        series: pl.DataFrame,
        readings: pl.DataFrame,
        facts: pl.DataFrame,
        starts: pl.DataFrame,
    ) -> Evaluation:
        return Evaluation(
            series.select("series", *SERIES),
            readings.select(NUMBERED.names()),
            facts.join(series, on="meter", how="semi"),
            starts.select(CARRY.names()),
            self._workspace.method,
        )

    def _keep(self, done: pl.DataFrame, before: Results, after: Results) -> None:
        for name, changes in self._changes.items():
            change = change_in(name, before, after)
            own = (rows.join(done, on=SERIES, how="semi") for rows in vars(change).values())
            changes.append(Change(*own))
        # A series' first sign of life can have moved only if the stretch held it.
        sign_ms = pl.col("first_sign_ms")
        moved = (
            done.join(_first_signs(before, "old_ms"), on=SERIES, how="left")
            .join(_first_signs(after, "new_ms"), on=SERIES, how="left")
            .filter(sign_ms.eq_missing(pl.col("old_ms")), sign_ms.ne_missing(pl.col("new_ms")))
        )
        if len(moved):
            self._moved_ms.append(moved.select(pl.min_horizontal("old_ms", "new_ms").min()).item())
            signs = moved.select("series", first_sign_ms="new_ms")
            self.series = self.series.update(signs, on="series", include_nulls=True)

    def _joined(self, name: str) -> Change:
        empty = schemas(self._workspace.method.calendar.timezone)[name].to_frame()
        changes = [Change(empty, empty.select(KEYS[name])), *self._changes[name]]
        return Change(
            pl.concat(change.written for change in changes),
            pl.concat(change.withdrawn for change in changes),
        )


def _first_signs(results: Results, name: str) -> pl.DataFrame:
    signs = pl.concat(
        [
            results.consumption.select(*SERIES, at="window_start"),
            results.silences.select(*SERIES, at="last_at"),
        ]
    )
    return signs.group_by(SERIES).agg(pl.min("at").to_physical().alias(name))


def applied(rows: pl.DataFrame, change: Change, keys: tuple[str, ...]) -> pl.DataFrame:
    replaced = pl.concat([change.written.select(keys), change.withdrawn.select(keys)])
    return pl.concat([rows.join(replaced, on=keys, how="anti"), change.written])
