"""The totals as `export` would write them, a bounded number of windows at a time."""

from collections.abc import Iterator

import polars as pl

from meterstream.broker.row_records import stated_facts
from meterstream.broker.topics import Role
from meterstream.jobs.dashboard.conditions import Where, among, windows_in
from meterstream.jobs.dashboard.figures import DOUBTS, METERS_AT_A_TIME, published, span_in, stored
from meterstream.jobs.dashboard.query import Query
from meterstream.jobs.dashboard.rollups import summed_totals
from meterstream.jobs.dashboard.store import Reader
from meterstream.jobs.outcome import as_exported
from meterstream.metering.amounts import AMOUNT
from meterstream.metering.calendar import END_MS
from meterstream.metering.derived.completeness import completeness_of
from meterstream.metering.derived.totals import added_up
from meterstream.metering.results import KEYS, QUALITIES

_ROWS_AT_A_TIME = 200_000
_MEASURE = ("commodity", "register", "unit")
_END_MS = pl.col("window_end").to_physical()


def totals(reader: Reader, query: Query) -> Iterator[pl.DataFrame]:
    parts = (_totals_in(reader, query, span_ms) for span_ms in _spans(reader, query))
    if query["sum"] != "windows":
        yield from map(_over_regions, parts) if query["sum"] else parts
    elif sums := [_over_windows(part) for part in parts]:
        yield _over_windows(pl.concat(sums))


def _spans(reader: Reader, query: Query) -> Iterator[range]:
    if not (span_ms := span_in(reader, query, Role.TOTALS, Where())):
        return
    where = among(query.filters) & windows_in(span_ms)
    (count,) = reader.db.execute(
        f"SELECT count(*) FROM totals WHERE {where.text}", where.values
    ).fetchone()
    edges_ms = query.calendar.boundaries_ms(span_ms.start, span_ms.stop)[1:-1].tolist()
    step = max(1, len(edges_ms) * _ROWS_AT_A_TIME // max(1, count))
    for first in range(0, len(edges_ms) - 1, step):
        yield range(edges_ms[first], edges_ms[min(first + step, len(edges_ms) - 1)])


def _totals_in(reader: Reader, query: Query, span_ms: range) -> pl.DataFrame:
    # After a flush, the topic's newest totals include rows of windows that have not closed.
    flushed = (
        s.closed_ms for s in reader.progress.statuses.values() if s.published_ms > s.closed_ms
    )
    split_ms = span_ms.stop if query["open"] else min([span_ms.stop, *flushed])
    split_ms = (
        max(split_ms, span_ms.start) if query.calendar == query.own_calendar else span_ms.start
    )
    as_stored_ms = range(span_ms.start, split_ms)
    kept = stored(
        reader, Role.TOTALS, among(query.filters) & windows_in(as_stored_ms), with_was=True
    )
    parts = [kept.drop("complete", "was"), *_doubts(reader, query, as_stored_ms)]
    if split_ms < span_ms.stop:
        parts.append(summed_totals(reader, query, range(split_ms, span_ms.stop)))
    rows = added_up(pl.concat(parts)) if len(parts) > 1 else parts[0]
    rows = rows.filter(
        True, *(pl.col(name).is_in(values) for name, values in query.filters.items())
    )
    rows = rows.with_columns(reported=pl.sum_horizontal(QUALITIES))
    absent = pl.lit(None, pl.Int64)
    if query["sum"] != "regions":
        absent = _absent(reader, query, rows, span_ms)
    revised = kept.filter(pl.col("was") != pl.col("consumption")).select(*KEYS["totals"], "was")
    return rows.with_columns(
        expected=pl.col("reported") + absent, complete=reader.progress.confirmed_ms >= _END_MS
    ).join(revised, KEYS["totals"], "left")


def _doubts(reader: Reader, query: Query, span_ms: range) -> Iterator[pl.DataFrame]:
    """What to add to the published totals, for the meters whose rows `export` casts doubt on."""
    doubted = " UNION ".join(f"SELECT meter FROM {role} WHERE {on}" for role, on in DOUBTS.items())
    (windows,) = reader.db.execute(
        f"SELECT count(*) FROM windows WHERE {windows_in(span_ms).text}", windows_in(span_ms).values
    ).fetchone()
    meters, count = reader.db.execute(doubted), max(1, _ROWS_AT_A_TIME // max(20, windows))
    while windows and (some := [meter for (meter,) in meters.fetchmany(count)]):
        rows = stored(reader, Role.CONSUMPTION, among({"meter": some}) & windows_in(span_ms))
        before = published(reader, rows)
        after = as_exported(before, reader.progress, query.calendar, True).results.totals
        less = before.results.totals.with_columns(-pl.col("consumption", *QUALITIES))
        yield added_up(pl.concat([after, less]))


def _absent(reader: Reader, query: Query, rows: pl.DataFrame, span_ms: range) -> pl.Expr:
    """How many more meters each total expects. Only a few meters can be among those."""
    complete_ms = END_MS if query["open"] else reader.progress.complete_ms
    judged_ms = range(span_ms.start, max(span_ms.start, min(span_ms.stop, complete_ms)))
    meters = reader.db.execute(
        "SELECT meter FROM silences "
        "WHERE (resumed_at_ms IS NULL OR resumed_at_ms > ?1) AND last_at_ms < ?2 AND NOT removed "
        "UNION SELECT meter FROM meters "
        "WHERE first_ms > ?1 AND EXISTS (SELECT 1 FROM facts WHERE facts.meter = meters.meter)",
        (judged_ms.start, judged_ms.stop),
    )
    absent = pl.zeros(len(rows), pl.Int64, eager=True)
    while some := [meter for (meter,) in meters.fetchmany(METERS_AT_A_TIME)]:
        theirs = among({"meter": some})
        statement = (
            f"SELECT meter, first_ms FROM meters WHERE first_ms < {END_MS} AND {theirs.text}"
        )
        starts = reader.db.execute(statement, theirs.values).fetchall()
        firsts = pl.DataFrame(starts, {"meter": pl.String, "ms": pl.Int64}, orient="row")
        firsts = firsts.select("meter", first_at=query.calendar.moment(pl.col("ms")))
        silences, facts = stored(reader, Role.SILENCES, theirs), stored(reader, Role.FACTS, theirs)
        found = completeness_of(
            firsts, silences, rows, stated_facts(facts), query.calendar, judged_ms
        )
        absent += found.totals["expected"] - found.totals["reported"]
    return pl.lit(absent)


def _over_regions(rows: pl.DataFrame) -> pl.DataFrame:
    """No `expected`: a meter that has never reported is expected in every total of its region."""
    was = pl.coalesce("was", "consumption").sum()
    sums = rows.group_by(*_MEASURE, "window_start", "window_end").agg(
        pl.sum("consumption", *QUALITIES, "reported"),
        pl.col("complete").all(),
        was=pl.when(pl.col("was").is_not_null().any()).then(was),
    )
    return sums.with_columns(region=pl.lit(None, pl.String), expected=pl.lit(None, pl.Int64))


def _over_windows(rows: pl.DataFrame) -> pl.DataFrame:
    """A meter counts in many windows, so each count is the greatest that any has."""
    sums = rows.group_by("region", *_MEASURE).agg(
        pl.min("window_start"),
        pl.max("window_end", *QUALITIES, "reported", "expected"),
        pl.sum("consumption"),
        pl.col("complete").all(),
    )
    return sums.with_columns(was=pl.lit(None, AMOUNT))
