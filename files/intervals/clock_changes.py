"""Places intervals whose local time is in the hour that a clock change repeats or skips."""

import numpy as np
import polars as pl

from meterstream.metering.calendar import DAY_MS, HOUR_MS, Calendar
from meterstream.metering.inputs import SERIES, Reason

# The rows this close to a change show whether a file is oldest first or newest first.
_NEAR_MS = 3 * HOUR_MS
_SKIPPED = (
    "the clock skipped this time, and the hour after it has its own row. "
    "For a clock that never changes, give a fixed --timezone such as Etc/GMT-1"
)
_HOUR = ("origin_prefix", *SERIES, "change_ms")


def nearby_changes(intervals: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """For each row of `UNPLACED`, `change_ms` and its two offsets. Null if no change is near."""
    clock_ms = (
        pl.when(pl.col("start_ms").is_null()).then("end_clock_ms").otherwise("start_clock_ms")
    )
    stamps_ms = intervals.select(
        pl.when(clock_ms.is_not_null()).then(pl.coalesce("start_ms", "at_ms"))
    ).to_series()
    known_ms = stamps_ms.drop_nulls().to_numpy()
    span_ms = (int(known_ms.min()), int(known_ms.max())) if len(known_ms) else (0, 0)
    starts_ms, offsets_ms = calendar.zone.offsets(span_ms[0] - DAY_MS, span_ms[1] + DAY_MS)
    changes = pl.DataFrame(
        {"change_ms": starts_ms[1:], "old_ms": offsets_ms[:-1], "new_ms": offsets_ms[1:]}
    )
    if changes.is_empty():
        return changes.clear(len(intervals))
    at_ms = stamps_ms.fill_null(-DAY_MS).to_numpy()
    places = starts_ms[1:].searchsorted(at_ms - _NEAR_MS).clip(max=len(changes) - 1)
    is_far = np.abs(starts_ms[1:][places] - at_ms) > _NEAR_MS
    return changes.select(pl.all().gather(pl.Series(places).scatter(np.flatnonzero(is_far), None)))


def across_changes(
    intervals: pl.DataFrame, calendar: Calendar
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return rows of `UNPLACED` at their true instants, and those to reject, with a `reason`."""
    changes = nearby_changes(intervals, calendar)
    is_near = changes["change_ms"].is_not_null()
    if not is_near.any():
        return intervals, intervals.clear()
    near = (
        intervals.filter(is_near)
        .hstack(changes.filter(is_near))
        .with_columns(
            stamp_ms=pl.coalesce("start_ms", "at_ms"),
            repeat_ms=pl.col("old_ms") - pl.col("new_ms"),
        )
    )
    spring = _in_spring(near.filter(pl.col("repeat_ms") < 0))
    kept = (_in_autumn(near.filter(pl.col("repeat_ms") > 0)), spring.filter(~pl.col("is_spare")))
    spare = spring.filter("is_spare").with_columns(
        reason=pl.lit(Reason.AMBIGUOUS_TIME.value), detail=pl.lit(_SKIPPED)
    )
    return pl.concat(
        [intervals.filter(~is_near), *(k.select(intervals.columns) for k in kept)]
    ), spare


def _in_autumn(rows: pl.DataFrame) -> pl.DataFrame:
    """Assign each row of the repeated hour to its first or second occurrence (its *pass*).

    Usage does not rise as an index does, so this mostly goes by the order of the rows.
    """
    stamp, change, repeat = pl.col("stamp_ms"), pl.col("change_ms"), pl.col("repeat_ms")
    start, end, usage, row = (pl.col(n) for n in ("start_ms", "at_ms", "index_micro", "row"))
    twins, count, second = (*_HOUR, "stamp_ms"), pl.col("count"), pl.col("is_second")
    newest_first = (((stamp - change) * (row - row.mean())).sum() < 0).over(_HOUR)
    rows = (
        rows.with_columns(row=pl.int_range(pl.len()).over(_HOUR))
        .with_columns(row=pl.when(newest_first).then(-row).otherwise(row))
        .sort("row", maintain_order=True)
        .with_columns(
            count=pl.len().over(twins),
            is_repeated=stamp.is_between(change - repeat, change, closed="left"),
            ends_back=(pl.col("end_clock_ms") <= pl.col("start_clock_ms")).fill_null(False),
            ends_after=(start.is_not_null() & (end == change + repeat)).fill_null(False),
        )
    )
    # Some files write an interval's end in the offset of its start. 03:00 then comes twice, and
    # 02:00 only once.
    twice_at_start = (stamp == change - repeat).sum().over(_HOUR)
    ends_a_pass = start.is_null() & (stamp == change + repeat) & (count > twice_at_start.clip(1))
    repeated_ms = pl.when("is_repeated").then(stamp)
    has_gone_back = (repeated_ms < repeated_ms.cum_max()).cum_max().over(_HOUR)
    # A file may hold every row twice. The rows around the repeated hour show how many copies.
    copies = (
        pl.when(~pl.col("is_repeated") & ~pl.col("ends_a_pass"))
        .then(count)
        .min()
        .over(_HOUR)
        .fill_null(1)
    )
    rows = rows.with_columns(has_gone_back=has_gone_back, ends_a_pass=ends_a_pass).with_columns(
        is_second=pl.when(pl.col("ends_back").any().over(twins))
        .then(~pl.col("ends_back"))
        .when(count <= copies)
        .then(pl.col("has_gone_back").first().over(twins) | pl.col("ends_after"))
        .when((usage.min() != usage.max()).over(twins))  # also where whole rows are repeated
        .then(usage != usage.first().over(twins))
        .otherwise(pl.int_range(pl.len()).over(twins) % 2 == 1),
    )
    is_repeated = pl.col("is_repeated")
    has_local_end = is_repeated & pl.col("end_clock_ms").is_not_null()
    return rows.with_columns(
        start_ms=pl.when(is_repeated & second).then(start + repeat).otherwise(start),
        at_ms=pl.when(has_local_end & (end < change) & (second | pl.col("ends_back")))
        .then(end + repeat)
        .when(~second & ((has_local_end & pl.col("ends_after")) | pl.col("ends_a_pass")))
        .then(end - repeat)
        .otherwise(end),
    )


def _in_spring(rows: pl.DataFrame) -> pl.DataFrame:
    """Read a skipped time in the old offset. Mark it `is_spare` if a real row has that instant."""
    stamp, change, start = pl.col("stamp_ms"), pl.col("change_ms"), pl.col("start_ms")
    start_clock, end_clock = pl.col("start_clock_ms"), pl.col("end_clock_ms")
    clock = pl.coalesce(start_clock, end_clock)
    on_old_offset = (stamp >= change) & (clock - stamp == pl.col("old_ms"))
    # With only ends given, the one at 02:00 is real, and a further one at 03:00 is the skipped one.
    is_skipped = on_old_offset != (start.is_null() & (stamp == change))
    is_shared = (clock.min() != clock.max()).over(*_HOUR, "stamp_ms")
    ends_too_soon = on_old_offset & (end_clock - start_clock <= -pl.col("repeat_ms"))
    return rows.with_columns(
        is_spare=is_skipped & is_shared,
        at_ms=pl.when(ends_too_soon).then(start + end_clock - start_clock).otherwise("at_ms"),
    )
