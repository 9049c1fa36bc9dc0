"""The `totals` table: each partition's latest subtotals and status."""

from collections.abc import Iterator

import msgspec

from meterstream.broker.progress import Figures, Progress, Subtotal, TotalKey
from meterstream.tables.table import Table, sortable

_PROGRESS, _STAGED, _TOTAL = b"progress", b"u", b"w"


class Totals:
    def __init__(self, table: Table, blank: Progress) -> None:
        self._table = table
        stored = table.get(_PROGRESS)
        self.progress = msgspec.json.decode(stored, type=Progress) if stored else blank
        # Subtotals whose status has not come yet. Only those that outlast a batch are stored.
        self._staged: dict[int, dict[TotalKey, Subtotal]] = {}
        for _, value in table.with_prefix(_STAGED):
            self.stage(msgspec.json.decode(value, type=Subtotal))
        self._stored_staged = {key for key, _ in table.with_prefix(_STAGED)}

    def stage(self, subtotal: Subtotal) -> None:
        self._staged.setdefault(subtotal.partition, {})[subtotal.key] = subtotal

    def adopt_staged(self, partition: int) -> list[TotalKey]:
        """Put a partition's staged subtotals into effect, and name the totals they belong to."""
        staged = self._staged.pop(partition, {})
        for total, subtotal in staged.items():
            shares = self._shares(total) | {partition: subtotal.figures}
            self._table.put(_key(total), msgspec.json.encode(shares))
        return list(staged)

    def figures(self, total: TotalKey) -> Figures:
        return Figures(*map(sum, zip(*self._shares(total).values(), strict=True)))

    def ending(self, after_ms: int, until_ms: int) -> Iterator[TotalKey]:
        """The totals whose window ends in `(after_ms, until_ms]`."""
        start, stop = (_TOTAL + sortable(at_ms + 1) for at_ms in (after_ms, until_ms))
        for key, _ in self._table.items(start, stop):
            yield msgspec.json.decode(key[len(start) :], type=TotalKey)

    def flush(self) -> None:
        staged = {
            _STAGED + msgspec.json.encode([subtotal.partition, total]): subtotal
            for subtotals in self._staged.values()
            for total, subtotal in subtotals.items()
        }
        for key in self._stored_staged - staged.keys():
            self._table.delete(key)
        for key, subtotal in staged.items():
            self._table.put(key, msgspec.json.encode(subtotal))
        self._stored_staged = set(staged)
        self._table.put(_PROGRESS, msgspec.json.encode(self.progress))

    def _shares(self, total: TotalKey) -> dict[int, Figures]:
        return msgspec.json.decode(self._table.get(_key(total)) or b"{}", type=dict[int, Figures])


def _key(total: TotalKey) -> bytes:
    return _TOTAL + sortable(total.window_end_ms) + msgspec.json.encode(total)
