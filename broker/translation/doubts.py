"""Signs that a mapping reads the sample, but would give wrong figures."""

import polars as pl

from meterstream.broker.translation.mapping import FieldMapping
from meterstream.broker.translation.sampled_field import SampledField, fields_of
from meterstream.broker.translation.sampling import Sample, Trial
from meterstream.broker.translation.series import Series
from meterstream.files.columns.usage_check import UsageAsIndexError, refuse_usage_as_index
from meterstream.files.options import ReadOptions


def doubts(sample: Sample, mapping: FieldMapping, trial: Trial) -> list[str]:
    scales = [
        f"{field.text} (such as {next(iter(field.texts.values()))[:20]}) may scale the amounts, "
        "and a mapping does not apply it. If so, give the meters the fact `multiplier`."
        for field in fields_of(sample)
        if _scales(field)
    ]
    return disorder(sample, mapping, trial) + scales


def disorder(sample: Sample, mapping: FieldMapping, trial: Trial) -> list[str]:
    """What is amiss with the series."""
    behaviour, found = Series(sample, trial).behaviour(), []
    check = "Check meter=, the time, and whether a field names the register."
    if behaviour.clashes:
        found.append(
            f"A meter and register have two values at one time, in {behaviour.clashes:,} of "
            f"{len(trial.readings):,} readings. Only one of the two can count. {check}"
        )
    if seems_usage(mapping, trial):
        found.append(
            "The index rises and falls like each interval's use. If it is that, map it as usage=."
        )
    elif behaviour.often_falls:
        found.append(
            f"The index falls in {behaviour.falls:,} of {behaviour.steps:,} steps. {check}"
        )
    return found


def seems_usage(mapping: FieldMapping, trial: Trial) -> bool:
    indexes = trial.readings.filter(pl.col("start_ms").is_null())
    try:
        refuse_usage_as_index(indexes, "", [mapping.columns.get("index", "")], ReadOptions())
    except UsageAsIndexError:
        return True
    return False


def _scales(field: SampledField) -> bool:
    if not (field.is_name and field.is_named("scale")):
        return False
    # An exponent of 0 changes nothing, and nor does a factor of 1.
    neutral = 0 if field.rank("scale") == 0 else 1
    return any(field.numbers.get(place) != neutral for place in field.values)
