"""How a trial's readings behave as series. Under the right mapping, they are orderly."""

from collections.abc import Sequence
from typing import NamedTuple

from meterstream.broker.translation.mapping import origin_prefix
from meterstream.broker.translation.sampled_field import SampledField
from meterstream.broker.translation.sampling import Sample, Trial
from meterstream.metering.inputs import SERIES, origin_text

_RISES_A_FALL = 10


class Behaviour(NamedTuple):
    series: int
    clashes: int  # readings that differ from another of their series and time
    steps: int  # from one time of a series to its next
    # Usage has neither.
    rises: int
    falls: int

    @property
    def only_rises(self) -> bool:
        return self.rises >= _RISES_A_FALL * (1 + self.falls)

    @property
    def often_falls(self) -> bool:
        return self.falls > 1 and self.falls * _RISES_A_FALL > self.rises


class Series:
    """A trial's readings, which can be grouped anew by any fields of their records."""

    def __init__(self, sample: Sample, trial: Trial) -> None:
        origins = (
            f"{origin_prefix(sample.topic, partition)}{record.offset}"
            for partition, records in sample.partitions.items()
            for record in records
        )
        places = {origin: place for place, origin in enumerate(origins)}
        # A replacement is meant to differ from the reading of its time.
        readings = trial.readings.filter(~trial.readings["replaces"].fill_null(False))
        readings = readings.sort("at_ms", "index_micro")
        self._is_index = readings["start_ms"].is_null().all()
        self._places = [places[each] for each in readings.select(origin_text()).to_series()]
        self._names = [readings[name].to_list() for name in SERIES]
        self._points = readings.select("at_ms", "index_micro").rows()

    def behaviour(self, split_by: Sequence[SampledField] = (), by_meter: bool = True) -> Behaviour:
        labels = [[field.texts.get(place) for place in self._places] for field in split_by]
        names = zip(*self._names[0 if by_meter else 1 :], *labels, strict=True)
        latest: dict[tuple[str | None, ...], tuple[int, int]] = {}
        clashes = steps = rises = falls = 0
        for name, (at_ms, amount) in zip(names, self._points, strict=True):
            before_ms, before = latest.get(name, (at_ms, amount))
            latest[name] = at_ms, amount
            if at_ms == before_ms:
                clashes += amount != before
            else:
                steps += 1
                rises += amount > before and self._is_index
                falls += amount < before and self._is_index
        return Behaviour(len(latest), clashes, steps, rises, falls)
