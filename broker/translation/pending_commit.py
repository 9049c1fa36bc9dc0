"""What the translation has ready for its next commit. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from meterstream.broker.fetched import Stamp, records_at
from meterstream.broker.outgoing import Outgoing
from meterstream.broker.records.decoding import Decoder
from meterstream.broker.translation.regrouping import as_fetched, interleaved
from meterstream.broker.translation.state import Place
from meterstream.broker.translation.translated import Translated
from meterstream.metering.calendar import Calendar
from meterstream.metering.computation.numbering import TextNumbers

# Each encoding has a fixed cost, and each of its blocks has tables of its own.
_ROWS_AT_A_TIME = 150_000


class PendingCommit:
    """Collects merged readings for one transaction. The counts are by source partition."""

    def __init__(self, calendar: Calendar) -> None:
        self.outputs: list[Outgoing] = []
        self.records, self.dead_letters = Counter[int](), Counter[int]()
        self._texts = TextNumbers()
        self._decoder = Decoder(0, calendar, self._texts, None)
        self._waiting = defaultdict[int, list[Translated]](list)  # not yet in `outputs`
        self._last: dict[int, Translated] = {}
        self._last_used: dict[str | None, int] = {}  # the last usable record's offset, by origin

    def __len__(self) -> int:
        return sum(map(len, self.outputs)) + self._waiting_rows

    def add(self, taken: Mapping[int, Sequence[Translated]], is_last: bool) -> None:
        """`outputs` and `advance` are up to date only after a call that `is_last`."""
        for partition, parts in taken.items():
            self.records[partition] += sum(part.records for part in parts)
            self.dead_letters[partition] += sum(part.dead_letters for part in parts)
            self._waiting[partition] += parts
            self._last[partition] = parts[-1]
        if self._waiting_rows >= (1 if is_last else _ROWS_AT_A_TIME):
            self._encode_waiting()

    def advance(self, partition: int, place: Place) -> None:
        """Move a source partition's stored position past the records that were added."""
        if part := self._last.get(partition):
            (last,) = records_at(part.source, part.rows["offset"][-1:].tolist())
            place.next_offset, place.last = last.offset + 1, Stamp.of(last)
            if part.origin in self._last_used:
                place.retry_offset = self._last_used[part.origin] + 1

    @property
    def _waiting_rows(self) -> int:
        return sum(map(len, chain(*self._waiting.values())))

    def _encode_waiting(self) -> None:
        waiting = list(chain(*self._waiting.values()))
        self.outputs += interleaved(waiting)
        # Usually a partition's last record is usable, and the others need not be decoded.
        used = self._used(parts[-1].part(slice(-1, None)) for parts in self._waiting.values())
        rest = (part for part in waiting if part.origin not in used)
        self._last_used |= used | self._used(p for p in rest if p.dead_letters < len(p))
        self._waiting.clear()

    def _used(self, parts: Iterable[Translated]) -> dict[str | None, int]:
        """For each origin, the offset of the last row that the decoder accepts."""
        if not (records := as_fetched(parts)):
            return {}
        readings = self._decoder.parse(records).readings
        origins = (self._texts.texts[number] for number in readings["origin_prefix"].tolist())
        return dict(zip(origins, readings["origin_number"].tolist(), strict=True))
