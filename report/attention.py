"""Meters that someone should look at: silent, stuck, or flowing without a pause."""

import polars as pl

from meterstream.metering.calendar import DAY_MS, Calendar
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import as_text
from meterstream.report.timelines import View

SILENT_MS, STUCK_MS, FLOWING_MS = DAY_MS, 7 * DAY_MS, DAY_MS
MOST_LISTED = 100

# A home draws electricity and heat all night, and so pauses only in these.
_VOLUMES = ("m3", "l", "gal", "ft3", "ccf")
_END_MS = pl.col("window_end").to_physical()


def marks_of(rows: pl.DataFrame) -> pl.DataFrame:
    """For each series, where its rows start and end, and when it last moved and last paused."""
    moves = pl.col("consumption") != 0
    # An estimate spreads use over a gap, and may hide a pause in it.
    pauses = ~moves | (pl.col("quality") != "measured")
    marks = rows.lazy().select(
        *SERIES,
        first_ms=pl.col("window_start").to_physical(),
        last_ms=_END_MS,
        moved_ms=pl.when(moves).then(_END_MS),
        paused_ms=pl.when(pauses).then(_END_MS),
    )
    return _merged(marks).cast(dict.fromkeys(SERIES, pl.String))


def joined_marks(*parts: pl.DataFrame) -> pl.DataFrame:
    """The marks of all the rows that these were made of."""
    return _merged(pl.concat(parts).lazy())


def _merged(marks: pl.LazyFrame) -> pl.DataFrame:
    latest = pl.max("last_ms", "moved_ms", "paused_ms")
    return marks.group_by(SERIES).agg(pl.min("first_ms"), latest).collect(engine="streaming")


def attention_view(
    marks: pl.DataFrame,
    silences: pl.DataFrame,
    breaks: pl.DataFrame,
    calendar: Calendar,
    until_ms: int,
) -> View:
    """The lists at an instant up to which all is known. Days and months cannot show a pause."""
    recent_ms = min(until_ms - SILENT_MS, calendar.floor(until_ms - 1))
    ended = silences.filter(pl.col("resumed_at").is_null())
    silent = ended.filter(~pl.col("removed"), pl.col("last_at").to_physical() <= recent_ms)
    # Nothing is known of the span that a break leaves unbooked.
    unbooked = breaks.filter(pl.col("kind") != "return")
    resumed = unbooked.group_by(SERIES).agg(resumed_ms=pl.max("at_after").to_physical())
    current = (
        marks.filter(pl.col("last_ms") > recent_ms)
        .join(silent, on=SERIES, how="anti")
        .join(ended.filter("removed"), on=SERIES, how="anti")
        .join(resumed, on=SERIES, how="left")
    )

    def lasting(rows: pl.DataFrame, mark: str, least_ms: int) -> View:
        since_ms = pl.max_horizontal(mark, "first_ms", "resumed_ms")
        rows = rows.select(*SERIES, since_ms=since_ms, for_ms=pl.col("last_ms") - since_ms)
        return _listed(rows.filter(pl.col("for_ms") >= least_ms), calendar)

    last_ms = pl.col("last_at").to_physical()
    volumes = current.filter(pl.col("unit").str.to_lowercase().is_in(_VOLUMES))
    shows_pauses = calendar.window in ("15min", "hour")
    return {
        "until": calendar.local(until_ms).isoformat(),
        "silent": _listed(
            silent.select(*SERIES, since_ms=last_ms, for_ms=until_ms - last_ms), calendar
        ),
        "stuck": lasting(current, "moved_ms", STUCK_MS),
        "flowing": lasting(volumes, "paused_ms", FLOWING_MS) if shows_pauses else None,
    }


def _listed(rows: pl.DataFrame, calendar: Calendar) -> View:
    longest = rows.sort("since_ms", *SERIES).head(MOST_LISTED)
    longest = longest.select(*SERIES, "for_ms", since=calendar.moment(pl.col("since_ms")))
    return {"count": len(rows), "rows": as_text(longest).to_dicts()}
