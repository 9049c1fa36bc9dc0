"""Checks a mapping against a sample, and suggests one. Each suggestion was tried on the sample."""

from dataclasses import dataclass, replace
from difflib import get_close_matches

import polars as pl

from meterstream.broker.translation.doubts import doubts, seems_usage
from meterstream.broker.translation.guessing import Guess
from meterstream.broker.translation.identity import identify
from meterstream.broker.translation.mapping import (
    CONTENTS,
    VALUE,
    FieldMapping,
    FieldPath,
    path_text,
)
from meterstream.broker.translation.sampled_field import fields_of
from meterstream.broker.translation.sampling import Sample, Trial, schema_id
from meterstream.broker.translation.series import Series
from meterstream.metering.calendar import MINUTE_MS, Calendar, Duration
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import SERIES

ANY_UNIT = "UNIT"

_MOST_LISTED = 40
_CLOSE = 0.75


@dataclass(frozen=True)
class Suggestion:
    mapping: FieldMapping
    trial: Trial
    notes: list[str]


def suggest(sample: Sample, given: FieldMapping, calendar: Calendar) -> Suggestion | None:
    """A mapping that reads some of the sample. It keeps as much of the `given` one as works."""
    absent = absent_paths(sample, given)
    columns = {key: text for key, text in given.columns.items() if key not in absent}
    for key, path in absent.items():
        columns |= {key: meant} if (meant := _likely_meant(sample, given, path)) else {}
    for kept in (columns, {}):
        found = _completed(sample, kept, given, calendar)
        if found and found.trial.usable:
            return found
    return None


def require_fit(sample: Sample, mapping: FieldMapping, calendar: Calendar) -> list[str]:
    """Raise for a mapping that is plainly wrong. Otherwise return the warnings about it."""
    if mapping.unit == ANY_UNIT:
        raise BadInputError(
            f"--unit {ANY_UNIT} is a placeholder. Nothing was changed. Put the readings' own unit "
            "in its place, such as kWh or m3."
        )
    if not any(record.value for record in sample.records):
        return []
    trial, absent = sample.tried(mapping, calendar), absent_paths(sample, mapping)
    count = f"{len(sample.records):,} sampled records of {sample.topic}"
    typos = [
        (key, p, meant) for key, p in absent.items() if (meant := _likely_meant(sample, mapping, p))
    ]
    if typos:
        key, path, meant = typos[0]
        fault = f"--column {key} names {path_text(path)}, and the {count} have {meant} instead."
    elif trial.usable and (lenient := _with_optional_register(sample, mapping, trial, calendar)):
        register = mapping.columns["register"]
        raise BadInputError(
            f"{lenient.trial.usable - trial.usable:,} of the {count} have no field {register}. "
            "Nothing was changed. If it has another name there, give both, as in --column "
            f"'register={register}|other'. If those meters have only one register, give --column "
            f"'register={register}|'."
        )
    elif not trial.usable:
        fault = f"none of the {count} can be used with `{mapping}`: {describe_faults(trial)[0]}."
    else:
        warnings = [f"none of the {count} has {path_text(path)}" for path in absent.values()]
        if len(trial.rejected):
            warnings += [f"of the {count}, some will be rejected: {describe_faults(trial)[0]}"]
        return warnings + doubts(sample, mapping, trial)
    if found := suggest(sample, mapping, calendar):
        way = f"Try `{found.mapping}`, which reads {found.trial.usable:,} of them."
        way = " ".join([way, *found.notes, *doubts(sample, found.mapping, found.trial)])
    elif not mapping.has_registry and any(schema_id(r.value) is not None for r in sample.records):
        way = "Give --schema-registry URL."
    else:
        way = f"Their fields are {', '.join(map(path_text, [*sample.fields][:_MOST_LISTED]))}."
    raise BadInputError(f"{fault} Nothing was changed. {way}")


def absent_paths(sample: Sample, mapping: FieldMapping) -> dict[str, FieldPath]:
    """The mapped keys that no sampled record has a value for, each with the missing path."""
    columns = [c for shape in mapping.shapes() for c in shape if mapping.columns.get(c.key)]
    present, absent = sample.values_at([path for c in columns for path in c.paths]), {}
    for column in columns:
        lacking = [path for path in column.paths if path not in present]
        if lacking and (column.joins or len(lacking) == len(column.paths)):
            absent[column.key] = lacking[0]
    return absent


def describe_faults(trial: Trial) -> list[str]:
    """A line for each cause of rejection, the commonest first."""
    stated = pl.format(
        "the time {} with the amount {}", *(pl.col(n).fill_null("-") for n in ("at", "index"))
    )
    faults = trial.faults().select("records", "reason", pl.coalesce("detail", stated), "origin")
    return [
        f"{n:,} {reason}, as in {origin}: {detail}" for n, reason, detail, origin in faults.rows()
    ]


def _likely_meant(sample: Sample, mapping: FieldMapping, path: FieldPath) -> str | None:
    """The unmapped field whose name is nearly this path, if there is one."""
    taken = {each for shape in mapping.shapes() for column in shape for each in column.paths}
    free = {path_text(p).lower(): path_text(p) for p in sample.fields if p not in taken}
    close = get_close_matches(path_text(path).lower(), free, 1, _CLOSE)
    # Compare the last names too: `payload.event` is no typo for `payload.unit`.
    is_typo = close and get_close_matches(
        path[-1].lower(), [close[0].rpartition(".")[2]], 1, _CLOSE
    )
    return free[close[0]] if is_typo else None


def _with_optional_register(
    sample: Sample, mapping: FieldMapping, trial: Trial, calendar: Calendar
) -> Suggestion | None:
    """The same mapping with an optional register, if that reads more records."""
    register = mapping.columns.get("register")
    if not register or register.endswith("|") or trial.rejected.is_empty():
        return None
    lenient = replace(mapping, columns={**mapping.columns, "register": f"{register}|"})
    better = sample.tried(lenient, calendar)
    note = f"Some records have no {register}: check that they do not name it otherwise."
    return Suggestion(lenient, better, [note]) if better.usable > trial.usable else None


def _completed(
    sample: Sample, columns: dict[str, str], given: FieldMapping, calendar: Calendar
) -> Suggestion | None:
    """Guess the other columns. An amount's values tell index from usage, or else its name does."""
    fields = fields_of(sample)

    def read_as(kind: str | None) -> Suggestion | None:
        guess = Guess(fields, columns, kind)
        # A field that is called `register` would be read as one, needed or not.
        if any(field.text == "register" for field in fields):
            guess.columns.setdefault("register", "")
        if not (first := _tried(sample, guess, columns, given, calendar)):
            return None
        has_register = "register" in columns or first.mapping.is_wide
        identify(guess, Series(sample, first.trial), columns, has_register)
        return _tried(sample, guess, columns, given, calendar)

    found = read_as("index")
    if found and seems_usage(found.mapping, found.trial):
        return read_as("usage")
    if found and Series(sample, found.trial).behaviour().only_rises:
        return found
    return read_as(None)


def _tried(
    sample: Sample, guess: Guess, kept: dict[str, str], given: FieldMapping, calendar: Calendar
) -> Suggestion | None:
    # A default need not be stated. These three are, so that a rename is noticed.
    stated = {*kept, "index", "usage", "register"}
    columns = {key: text for key, text in guess.columns.items() if text != key or key in stated}
    notes = list(guess.notes.values())
    has_unit = guess.columns.get("unit", "unit" if sample.values_at([(VALUE, "unit")]) else "")
    unit = given.unit or (None if has_unit else guess.unit or ANY_UNIT)
    if unit == ANY_UNIT:
        notes.append(f"No field states a unit, so put the readings' own in place of {unit}.")
    try:
        mapping = FieldMapping(columns, unit, given.interval, given.has_registry)
    except BadInputError:
        return None
    trial = sample.tried(mapping, calendar)
    if mapping.columns.get("usage") and not trial.usable and not mapping.interval:
        mapping = _with_interval(sample, mapping, calendar, notes)
        trial = sample.tried(mapping, calendar)
    if lenient := _with_optional_register(sample, mapping, trial, calendar):
        mapping, trial = lenient.mapping, lenient.trial
        notes += lenient.notes
    # A field can have one of our names and another meaning, as `event` often has.
    for key in {path_text(path) for path in sample.fields} & CONTENTS.keys() - {"meter", "unit"}:
        if key not in mapping.columns and len(trial.rejected):
            without = replace(mapping, columns={**mapping.columns, key: ""})
            if (better := sample.tried(without, calendar)).usable > trial.usable:
                mapping, trial = without, better
    return Suggestion(mapping, trial, notes)


def _with_interval(
    sample: Sample, mapping: FieldMapping, calendar: Calendar, notes: list[str]
) -> FieldMapping:
    """Add an interval for usage that has only one time: the commonest step within a series."""
    own = {"interval": ""} if sample.values_at([(VALUE, "interval")]) else {}
    mapping = replace(mapping, columns={**mapping.columns, **own}, interval="1s")
    readings = sample.tried(mapping, calendar).readings.sort("at_ms")
    steps_ms = readings.select(pl.col("at_ms").diff().over(SERIES)).to_series().drop_nulls()
    steps_ms = steps_ms.filter((steps_ms > 0) & (steps_ms % MINUTE_MS == 0))
    if steps_ms.is_empty():
        notes.append("No meter repeats in the sample, so check the --interval.")
        return replace(mapping, interval="15min")
    return replace(mapping, interval=str(Duration(steps_ms.mode().sort()[0])))
