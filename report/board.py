"""What the dashboard remembers of the output topics, within limits, and its views of that."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from meterstream.broker.fetched import Record
from meterstream.broker.row_records import read_history
from meterstream.broker.topics import Role
from meterstream.metering.calendar import BEGINNING_MS, Calendar
from meterstream.metering.inputs import SERIES
from meterstream.metering.results import schemas
from meterstream.report.attention import attention_view, joined_marks, marks_of
from meterstream.report.newest import Newest
from meterstream.report.timelines import View, meters_view, totals_view
from meterstream.report.verdicts import REJECTION_COLUMNS, alerts_view, breaks_view, rejections_view

FOLLOWED = (Role.TOTALS, Role.REJECTED, Role.BREAKS, Role.ALERTS, Role.SILENCES, Role.CONSUMPTION)

_VERDICTS = (Role.REJECTED, Role.BREAKS, Role.ALERTS)
_TOTALS_CELLS, _METER_CELLS, _MOST_FOUND = 12_000, 2_000, 50
_NAMES = (*SERIES, "region", "quality")
_START_MS = pl.col("window_start").to_physical()
_WAS = pl.when(pl.col("first") != pl.col("consumption")).then("first").alias("was")


@dataclass(frozen=True)
class Limits:
    """In rows. The newest window is kept whatever its size, and so are two rows for each series."""

    consumption: int = 3_000_000
    totals: int = 300_000
    verdicts: int = 100_000


class Board:
    """One thread takes records and makes views. `meter` and `search` are safe on any."""

    def __init__(self, calendar: Calendar, limits: Limits, options: Sequence[str] = ()) -> None:
        """`options` are those that `correct` needs to reach the same topology."""
        self._calendar, self._limits, self._options = calendar, limits, options
        self._schemas = _schemas(calendar.timezone)
        self._held = {role: Newest(self._parse(role, [])) for role in FOLLOWED}
        self._forgotten_ms = dict.fromkeys((Role.CONSUMPTION, Role.TOTALS), BEGINNING_MS)
        self._cut_short: set[Role] = set()
        blank = self._held[Role.CONSUMPTION].rows()
        self._old_marks = self._marks = marks_of(blank)
        self._span = blank.select("window_start")

    def take(self, role: Role, records: Sequence[Record]) -> None:
        """A partition's next records."""
        if self._held[role].add(self._parse(role, records)):
            self._rows(role)

    def overview(self) -> View:
        totals = self._rows(Role.TOTALS).with_columns(_WAS)
        self._span = totals.select(pl.col("window_start").unique())
        return {
            "totals": totals_view(totals, self._calendar, _TOTALS_CELLS),
            **self._verdicts(*map(self._rows, _VERDICTS)),
            "cut_short": sorted(self._cut_short),
        }

    def attention(self, until_ms: int) -> View:
        """Every record up to that instant must have been taken. This reads all rows held."""
        recent = marks_of(self._rows(Role.CONSUMPTION))
        self._marks = marks = joined_marks(self._old_marks, recent)
        silences, breaks = self._rows(Role.SILENCES), self._rows(Role.BREAKS)
        return {
            "attention": attention_view(marks, silences, breaks, self._calendar, until_ms),
            "meter_count": marks["meter"].n_unique(),
        }

    def meter(self, meter: str) -> View:
        rows, *verdicts = (
            self._held[role].where(pl.col("meter") == meter)
            for role in (Role.CONSUMPTION, *_VERDICTS)
        )
        is_held = self._forgotten_ms[Role.CONSUMPTION] < _START_MS
        rows = rows.filter(is_held).cast(dict.fromkeys(_NAMES, pl.String)).with_columns(_WAS)
        span = pl.concat([self._span.filter(is_held), rows.select("window_start")])
        return {
            **meters_view(rows, self._calendar, _METER_CELLS, span),
            **self._verdicts(*verdicts),
        }

    def search(self, text: str) -> list[str]:
        names = self._marks["meter"]
        found = names.filter(names.str.to_lowercase().str.contains(text.lower(), literal=True))
        return found.unique().bottom_k(_MOST_FOUND).sort().to_list()

    def _verdicts(self, rejected: pl.DataFrame, breaks: pl.DataFrame, alerts: pl.DataFrame) -> View:
        return {
            "rejected": rejections_view([rejected], self._options),
            "breaks": breaks_view([breaks.drop("key", "withdrawn")], self._options),
            "alerts": alerts_view([alerts.drop("key", "withdrawn")], self._options),
        }

    def _parse(self, role: Role, records: Sequence[Record]) -> pl.DataFrame:
        rows = read_history(records, self._schemas[role]).drop("revision")
        rows = rows.with_columns(pl.col("key").hash())  # 8 bytes, where a key has over 100
        match role:
            case Role.CONSUMPTION:
                rows = rows.cast(dict.fromkeys(_NAMES, pl.Categorical))
                return rows.with_columns(first="consumption")
            case Role.TOTALS:  # until it is complete, growing is no revision
                return rows.with_columns(first=pl.when("complete").then("consumption"))
            case Role.SILENCES:  # one that is over is of no more interest
                is_over = pl.col("resumed_at").is_not_null()
                return rows.with_columns(withdrawn=pl.col("withdrawn") | is_over)
        return rows

    def _rows(self, role: Role) -> pl.DataFrame:
        """The newest rows, once those beyond the limit are forgotten."""
        held, limits = self._held[role], self._limits
        if role in self._forgotten_ms:
            self._forget_windows(role, limits.totals if role is Role.TOTALS else limits.consumption)
        elif role is not Role.SILENCES and len(held.rows()) > limits.verdicts:
            held.replace(held.rows().tail(limits.verdicts).rechunk())
            self._cut_short.add(role)
        return held.rows()

    def _forget_windows(self, role: Role, most: int) -> None:
        rows = self._held[role].rows()
        if len(rows) > most:
            sizes = rows.group_by(start_ms=_START_MS).len().sort("start_ms", descending=True)
            beyond = sizes.with_columns(pl.col("len").cum_sum())[1:].filter(pl.col("len") > most)
            self._forgotten_ms[role] = max([self._forgotten_ms[role], *beyond["start_ms"][:1]])
        is_old = rows["window_start"].to_physical() <= self._forgotten_ms[role]
        if is_old.any():
            if role is Role.CONSUMPTION:
                self._old_marks = joined_marks(self._old_marks, marks_of(rows.filter(is_old)))
            self._held[role].replace(rows.filter(~is_old))


def _schemas(timezone: str) -> dict[Role, pl.Schema]:
    """Only the columns that some view shows."""
    every = schemas(timezone)
    drawn = (*_NAMES, "window_start", "window_end", "consumption", "index_end")
    return {
        Role.CONSUMPTION: pl.Schema({name: every["consumption"][name] for name in drawn}),
        Role.TOTALS: pl.Schema(every["totals"] | {"complete": pl.Boolean()}),
        Role.REJECTED: pl.Schema({name: every["rejected"][name] for name in REJECTION_COLUMNS}),
        Role.BREAKS: every["breaks"],
        Role.ALERTS: every["alerts"],
        Role.SILENCES: every["silences"],
    }
