"""The translated readings of one fetch, on their way to their meters' partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from meterstream.broker.fetched import Record as KafkaRecord
from meterstream.metering.calendar import BEGINNING_MS, DAY_MS
from meterstream.metering.core.transposed import Transposed
from meterstream.metering.event_time.watermark import event_times_ms
from meterstream.metering.native import Numbers


class RowColumn(IntEnum):
    """The columns of a row, which is a reading or a dead letter."""

    # In `Translated.content`, a reading is its meter and then its entry. A dead letter is JSON.
    START = 0
    METER_END = 1  # 0 for a dead letter
    END = 2
    AMOUNT_MICRO = 3  # these six go into a block as they are: see `BlockColumn`
    AT_MS = 4
    START_MS = 5
    RECEIVED_MS = 6
    TIMESTAMP_MS = 7
    OFFSET = 8
    PARTITION = 9  # of the translated topic
    ROUGH_AT_MS = 10  # these two are only for ordering, and can be BEGINNING_MS
    ROUGH_RECEIVED_MS = 11


ROW = np.dtype([(name.lower(), np.int64) for name in RowColumn.__members__])


class SchemasNeededError(Exception):
    """The caller must have the translator `learn` these, and then translate the fetch again."""

    def __init__(self, schema_ids: list[int]) -> None:
        self.schema_ids = schema_ids


@dataclass(frozen=True)
class Translated:
    """`rows` ascend in offset, and `times_ms` has a time for each."""

    source: Sequence[KafkaRecord]
    origin: str  # of each row, up to its offset
    content: NDArray[np.uint8]
    numbers: Numbers  # the rows of the whole fetch, transposed
    first: int  # of those that this part has
    times_ms: Numbers  # the time that moves the watermark, or BEGINNING_MS

    def __len__(self) -> int:
        return len(self.times_ms)

    @property
    def rows(self) -> Transposed:
        return Transposed(ROW, self.numbers[:, self.first : self.first + len(self)])

    @property
    def starts_record(self) -> NDArray[np.bool_]:
        """Whether each row is the first of its source record. A list of amounts gives several."""
        offsets = self.rows["offset"]
        return np.append(offsets[:1] >= 0, offsets[1:] > offsets[:-1])

    @property
    def records(self) -> int:
        """How many source records the rows came from."""
        return int(np.count_nonzero(self.starts_record))

    @property
    def dead_letters(self) -> int:
        return len(self) - int(np.count_nonzero(self.rows["meter_end"]))

    def part(self, some: slice) -> Self:
        return replace(
            self, first=self.first + some.indices(len(self))[0], times_ms=self.times_ms[some]
        )


def times_of(rows: Transposed) -> Numbers:
    """Each row's event time. An undated row, or one too far in the future, gets BEGINNING_MS."""
    at_ms, timestamps_ms = rows["rough_at_ms"], rows["timestamp_ms"]
    received_ms = rows["rough_received_ms"]
    is_dated = (at_ms != BEGINNING_MS) & (at_ms - 2 * DAY_MS <= timestamps_ms)
    return np.where(is_dated, event_times_ms(at_ms, received_ms, timestamps_ms), BEGINNING_MS)
