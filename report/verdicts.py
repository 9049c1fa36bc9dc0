"""Why a reading was rejected or left a break, and which corrections make sense for it.

A `Row` comes from a result table, with its times and amounts as text.
"""

import csv
import io
import shlex
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict, cast

import polars as pl

from meterstream.metering.amounts import amount_from_micro
from meterstream.metering.calendar import END_MS, Calendar
from meterstream.metering.inputs import RULES_REASONS, Fact, Reason, Ruling
from meterstream.metering.results import as_text
from meterstream.metering.units import base_and_power

Row = Mapping[str, Any]

NEIGHBOURS = 3  # instants on either side
CORRECTIONS_HEADING = "meter,at,ruling,by,why,register,index"

WHY: Mapping[str, Mapping[str, str]] = {
    "rejected": {
        Reason.NOT_JSON: "The record is not JSON in UTF-8.",
        Reason.NULL_RECORD: "The record is empty.",
        Reason.MISSING_FIELD: "The record lacks a field that a reading needs.",
        Reason.WRONG_TYPE: "A field of the record has the wrong type, such as text for the index.",
        Reason.UNREADABLE: "Its time or its index cannot be read.",
        Reason.TOO_LONG: "The record, or a name in it, is too long.",
        Reason.AMBIGUOUS_TIME: "Its local time occurs twice in autumn, and it has no offset.",
        Reason.NEGATIVE: "Its index is below zero, which no register shows.",
        Reason.TOO_LARGE: "Its index is 10^12 or more, which meters send as an error code.",
        Reason.TOO_OLD: "It is dated before 1980, so the meter's clock was probably reset.",
        Reason.FUTURE: "It is dated over a day after it arrived.",
        Reason.SUPERSEDED: "Another reading for the same time outranks it, and is used.",
        Reason.CONFLICT: "The same instant has another index too, and that one is used.",
        Reason.TOO_LOW: "It is below the last good reading, and the register did not count on "
        "from it.",
        Reason.TOO_HIGH: "A later reading is lower, so the register cannot have stood this high.",
        Reason.JUMP: "It is higher than this meter could have run in the time.",
        Reason.SLIP: "It is off by a factor of 10, 100 or 1,000: a decimal point has slipped.",
        Reason.VOIDED: "A correction took it out.",
        Reason.OVERLAP: "Part of its interval is already counted, and no time counts twice.",
    },
    "breaks": {
        "restart": "The index fell and counted on from there, as after an exchange, so the use "
        "in this span is unknown.",
        "jump": "The index rose by more than this meter could have used, so the step is not "
        "counted.",
        "gap": "Over three years passed with no good reading, so the step is not counted.",
        "ruled": "A correction made this reading a baseline, so the step to it is not counted.",
        "return": "The readings came back to the line that they had left, and what the register "
        "really moved is counted.",
    },
}


class Offer(NamedTuple):
    """A correction that may be right, and how the user can tell."""

    ruling: Ruling
    at: str  # the column that holds the reading's time
    when: str
    why: str  # the grounds that the correction will state
    only_open: bool = False  # for an alert: only while it has no `until`
    names_index: bool = False  # it applies to the row's `index`, not to conflicting readings


class Neighbour(TypedDict):
    at: str
    index: str
    unit: str
    rejected: str | None  # the reason
    is_pending: bool  # its window is still open, so no rejection of it is listed yet
    is_this: bool


class Advice(TypedDict):
    ruling: str
    when: str
    command: str | None  # for a POSIX shell
    correction: str  # a line under `CORRECTIONS_HEADING`, whose `by` is still empty


_KEEP_THIS = Offer(
    Ruling.ACCEPT,
    "at",
    "If this is the right index for that instant, keep it and void the others.",
    "this is the right index for the instant",
    names_index=True,
)
_WITHDRAW = Offer(
    Ruling.WITHDRAW,
    "at",
    "If the correction was a mistake, withdraw it, and the rules decide again.",
    "the correction was a mistake",
)
_REPLACED = Offer(
    Ruling.BASELINE,
    "at",
    "If the meter was replaced or set back, count on from this reading.",
    "the meter was replaced or set back",
)
_RESCALED = Offer(
    Ruling.BASELINE,
    "since",
    "If the scale has changed for good, count on from this reading, and state a multiplier.",
    "the scale has changed for good",
    only_open=True,
)
_REALLY_USED = Offer(
    Ruling.ACCEPT,
    "at_after",
    "If so much was really used, as in a burst, count the step.",
    "the use was real",
)
_MISREAD = "If the reading of {index} at {at} was false, take that one out."

# The corrections to offer whatever the neighbouring readings are. A spike or a dip that the next
# readings undo needs none, since its neighbours are subtracted. A restart is not offered `void`,
# which would only make the next reading the restart.
OFFERS: Mapping[str, Mapping[str, tuple[Offer, ...]]] = {
    "rejected": {
        Reason.CONFLICT: (_KEEP_THIS,),
        Reason.SUPERSEDED: (_KEEP_THIS,),
        Reason.VOIDED: (_WITHDRAW,),
    },
    "breaks": {"jump": (_REALLY_USED,), "ruled": (_WITHDRAW._replace(at="at_after"),)},
    "alerts": {
        "surge": (
            Offer(
                Ruling.BASELINE,
                "until",
                "If the meter was replaced by one with a higher index, leave the step out.",
                "the meter was replaced",
            ),
        ),
        "slip": (_RESCALED,),
    },
    "facts": {Fact.RULING: (_WITHDRAW._replace(at="valid_from"),)},
}
_KIND = {"rejected": "reason", "breaks": "kind", "alerts": "kind", "facts": "fact"}


def why(table: str, row: Row, neighbours: Sequence[Neighbour] = ()) -> str:
    """One sentence on a row of `rejected` or `breaks`, with its numbers where they are known."""
    kind = row[_KIND[table]]
    plain = WHY[table].get(kind, f"It is listed as {kind}.")
    if table == "breaks":
        return f"From {row['index_before']} to {row['index_after']} {row['unit']}: {_lower(plain)}"
    before, after = _good_around(neighbours)
    if kind not in (Reason.TOO_HIGH, Reason.TOO_LOW) or not (before and after):
        return plain
    if (index := Decimal(row["index"])) > max(_index(before[-1]), _index(after[0])):
        fault = "the register cannot have gone up to {index} and back"
    elif index < _index(before[-1]) <= _index(after[0]):
        fault = "the register cannot have fallen to {index} and come back"
    else:
        return plain
    return (
        f"Between {before[-1]['index']} before and {after[0]['index']} after, "
        f"{fault.format(index=row['index'])}, so this reading is left out."
    )


def corrections_for(
    table: str,
    row: Row,
    neighbours: Sequence[Neighbour] = (),
    options: Sequence[str] | None = None,
) -> list[Advice]:
    """The corrections to offer for a row.

    `options` connect `meterstream correct` to the topology. Without them there is no command.
    """
    if row.get("value") == Ruling.WITHDRAW:
        return []
    offers = OFFERS[table].get(row[_KIND[table]], ())
    found = [(offer, row[offer.at]) for offer in offers if not (offer.only_open and row["until"])]
    if table == "rejected":
        found += _offers_among(row, neighbours)
    elif table == "breaks" and row["kind"] == "jump" and _is_last(neighbours):
        found.append(_voiding(next(each for each in neighbours if each["is_this"])))
    return [_advice(row, offer, at, options) for offer, at in found if at]


def _offers_among(row: Row, neighbours: Sequence[Neighbour]) -> Iterator[tuple[Offer, str]]:
    """The corrections that depend on the readings around a rejected one."""
    before, after = _good_around(neighbours)
    if not before:
        return
    this = next(place for place, each in enumerate(neighbours) if each["is_this"])
    reason, index = row["reason"], _index(neighbours[this])
    is_first = neighbours[this - 1] is before[-1]
    if reason == Reason.TOO_HIGH and len(after) > 1:
        # In 100, 101, 105, 102, 106 either 105 or 102 is false.
        if _index(before[-1]) <= index <= _index(after[1]):
            yield _voiding(after[0])
    elif reason == Reason.TOO_LOW and is_first and not after:
        # In 100, 101, 190, 102, 102 the 190 may be the false one.
        if len(before) > 1 and _index(before[-2]) <= index:
            yield _voiding(before[-1])
        if not _is_last(neighbours):  # one low reading alone shows no new register
            yield _REPLACED, row["at"]
    elif reason == Reason.SLIP and is_first and not after:
        yield _RESCALED, row["at"]


def _voiding(reading: Neighbour) -> tuple[Offer, str]:
    when = _MISREAD.format(**reading)
    return Offer(Ruling.VOID, "at", when, "the reading was false"), reading["at"]


def _advice(row: Row, offer: Offer, at: str, options: Sequence[str] | None) -> Advice:
    meter, register = row["meter"], row["register"]
    index = row["index"] if offer.names_index else None
    line = io.StringIO()
    csv.writer(line).writerow([meter, at, offer.ruling, "", offer.why, register, index])
    stated = {"at": at, "register": register, "index": index, "why": offer.why}
    words = [f"--{name}={value}" for name, value in stated.items() if value]
    command = None if options is None else _command(meter, offer.ruling, [*words, *options])
    return Advice(
        ruling=offer.ruling.value,
        when=offer.when,
        command=command,
        correction=line.getvalue().removesuffix("\r\n"),
    )


def _command(meter: str, ruling: Ruling, options: Sequence[str]) -> str | None:
    """The shell command, or None if it has a control character, which a terminal would obey."""
    words = [*options, "--", meter, ruling] if meter.startswith("-") else [meter, ruling, *options]
    command = shlex.join(["meterstream", "correct", *words])
    return None if any(c < " " or "\x7f" <= c < "\xa0" for c in command) else command


def reading_of(table: str, row: Row) -> tuple[str, str] | None:
    """The time and the index of the reading that a row is about. None if it was never judged."""
    if table == "breaks":
        return row["at_after"], row["index_after"]
    return (row["at"], row["index"]) if row["reason"] in RULES_REASONS else None


def neighbours_of(
    table: str,
    row: Row,
    readings: pl.DataFrame,
    rejected: pl.DataFrame,
    calendar: Calendar,
    published_ms: int = END_MS,
) -> list[Neighbour]:
    """The row's reading and those around it, by time, in the row's unit.

    `readings` are `READINGS`, and `rejected` the result table. Both may hold other meters too.
    """
    if (this := reading_of(table, row)) is None:
        return []
    is_of_register = (pl.col("meter") == row["meter"]) & (pl.col("register") == row["register"])
    base, power = base_and_power(row["unit"])
    readings = readings.filter(is_of_register)
    sizes = {
        unit: 1000 ** base_and_power(unit)[1]
        for unit in readings["unit"].unique()
        if base_and_power(unit)[0] == base
    }
    size = pl.col("unit").replace_strict(sizes, default=None, return_dtype=pl.Int128)
    micro = pl.col("index_micro").cast(pl.Int128) * size // 1000**power
    series = readings.select(
        at=calendar.moment(pl.col("at_ms")),
        index=amount_from_micro(micro),
        is_pending=pl.col("at_ms") > published_ms,
    )
    series = as_text(series.drop_nulls().unique().sort("at", "index"))
    series = series.with_columns(instant=pl.col("at").rle_id().cast(pl.Int64))
    is_this = (pl.col("at") == this[0]) & (pl.col("index") == this[1])
    if (found := series.filter(is_this)).is_empty():
        return []
    reasons = rejected.filter(is_of_register, unit=row["unit"]).select(
        "at", "index", rejected="reason"
    )
    near = series.filter((pl.col("instant") - found["instant"][0]).abs() <= NEIGHBOURS)
    near = near.join(
        reasons.unique(["at", "index"]), ["at", "index"], "left", maintain_order="left"
    )
    near = near.with_columns(unit=pl.lit(row["unit"]), is_this=is_this)
    return cast(list[Neighbour], near.select(list(Neighbour.__annotations__)).to_dicts())


def _good_around(neighbours: Sequence[Neighbour]) -> tuple[list[Neighbour], list[Neighbour]]:
    """The readings that were kept before the one in question, and after it."""
    this = next((place for place, each in enumerate(neighbours) if each["is_this"]), 0)
    before = [each for each in neighbours[:this] if not each["rejected"]]
    after = [each for each in neighbours[this + 1 :] if not each["rejected"]]
    level = _index(before[-1]) if before else 0
    return before, [each for each in after if not each["is_pending"] or _index(each) >= level]


def _is_last(neighbours: Sequence[Neighbour]) -> bool:
    return bool(neighbours) and neighbours[-1]["is_this"]


def _index(reading: Neighbour) -> Decimal:
    return Decimal(reading["index"])


def _lower(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
