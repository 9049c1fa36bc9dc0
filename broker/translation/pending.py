"""What the translation has ready for its next commit. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from meterstream.broker.decoding import Decoder
from meterstream.broker.fetched import Stamp, record_at
from meterstream.broker.outgoing import Outgoing
from meterstream.broker.translation.merging import interleaved
from meterstream.broker.translation.state import Place
from meterstream.broker.translation.translated import Translated, as_logged
from meterstream.metering.calendar import Calendar
from meterstream.metering.numbering import TextNumbers


class Pending:
    """The counts are by partition of the source."""

    def __init__(self, calendar: Calendar) -> None:
        self.outputs: list[Outgoing] = []
        self.records, self.set_aside = Counter[int](), Counter[int]()
        self._decoder = Decoder(0, calendar, TextNumbers(), None)
        self._last: dict[int, Translated] = {}
        self._last_used: dict[int, int] = {}  # the offset

    def __len__(self) -> int:
        return sum(map(len, self.outputs))

    def add(self, taken: Mapping[int, Sequence[Translated]]) -> None:
        self.outputs += interleaved(chain(*taken.values()))
        for partition, parts in taken.items():
            self.records[partition] += sum(part.records for part in parts)
            self.set_aside[partition] += sum(int(part.is_set_aside.sum()) for part in parts)
            self._last[partition] = parts[-1]
            self._note_last_used(partition, parts)

    def advance(self, partition: int, place: Place) -> None:
        if part := self._last.get(partition):
            last = record_at(part.source, int(part.rows["offset"][-1]))
            place.next_offset, place.last = last.offset + 1, Stamp.of(last)
        if partition in self._last_used:
            place.retry_offset = self._last_used[partition] + 1

    def _note_last_used(self, partition: int, parts: Sequence[Translated]) -> None:
        """Only the decoder knows whether a time can be read. The very last reading mostly can."""
        for part in (parts[-1].part(slice(-1, None)), *reversed(parts)):
            if not part.is_set_aside.all():
                used = self._decoder.sort_out(as_logged([part])).readings
                if len(used):
                    self._last_used[partition] = int(used["origin_number"][-1])
                    return
