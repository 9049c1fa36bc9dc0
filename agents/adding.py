"""The totals agent's work: partitions' subtotals in, totals and progress out. No I/O."""

from collections.abc import Mapping, Sequence

import msgspec
import polars as pl

from meterstream.broker.fetched import Record
from meterstream.broker.progress import Figures, Progress, Status, Subtotal, TotalKey
from meterstream.broker.row_records import row_parcels, withdrawal_parcels
from meterstream.broker.sending import Parcel
from meterstream.broker.topics import Role
from meterstream.metering.amounts import amount_from_micro
from meterstream.metering.results import KEYS, QUALITIES
from meterstream.metering.settings import Settings
from meterstream.tables.position import require_same_options
from meterstream.tables.table import Table
from meterstream.tables.totals import Totals

_decode = msgspec.json.Decoder(Subtotal | Status).decode
_COLUMNS = pl.Schema(
    dict.fromkeys(TotalKey._fields[:3], pl.String())
    | dict.fromkeys(TotalKey._fields[3:], pl.Int64())
    | {"consumption_micro": pl.Int128()}
    | dict.fromkeys(QUALITIES, pl.Int64())
)


class Adder:
    """After `step` the table's writes must be committed, or the adder thrown away."""

    def __init__(self, tables: Mapping[Role, Table], partitions: int, settings: Settings) -> None:
        blank = Progress(revision=0, partitions=partitions, options=settings.options(), statuses={})
        self._totals, self._calendar = (
            Totals(tables[Role.TOTALS_CHANGELOG], blank),
            settings.calendar,
        )

    def step(self, records: Sequence[Record]) -> list[Parcel]:
        progress, changed, is_settled = self._totals.progress, set(), False
        was_complete_ms = progress.complete_ms
        for record in records:
            message = _decode(record.value or b"")
            if isinstance(message, Subtotal):
                self._totals.stage(message)
                continue
            require_same_options(message.options, progress.options)
            changed.update(self._totals.adopt_staged(message.partition))
            progress.statuses[message.partition] = message
            progress.revision, is_settled = record.offset, True
        changed.update(self._totals.ending(*sorted((was_complete_ms, progress.complete_ms))))
        self._totals.flush()
        if not is_settled:
            return []
        report = Parcel(Role.PROGRESS, 0, [b"progress"], [msgspec.json.encode(progress)])
        return [*self._parcels({total: self._totals.figures(total) for total in changed}), report]

    def _parcels(self, totals: Mapping[TotalKey, Figures]) -> list[Parcel]:
        progress, moment = self._totals.progress, self._calendar.moment
        rows = pl.DataFrame(
            [(*key, *figures) for key, figures in totals.items()], _COLUMNS, orient="row"
        )
        rows = rows.select(
            *TotalKey._fields[:3],
            moment(pl.col("window_start_ms")).alias("window_start"),
            moment(pl.col("window_end_ms")).alias("window_end"),
            amount_from_micro(pl.col("consumption_micro")).alias("consumption"),
            *QUALITIES,
            complete=pl.col("window_end_ms") <= progress.complete_ms,
        ).sort("window_start", "region")
        is_empty = pl.sum_horizontal(QUALITIES) == 0
        return [
            *withdrawal_parcels(
                Role.TOTALS, 0, rows.filter(is_empty).select(KEYS["totals"]), progress.revision
            ),
            *row_parcels(Role.TOTALS, 0, rows.filter(~is_empty), progress.revision),
        ]
