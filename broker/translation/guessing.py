"""Guesses a mapping from the names and the values of a sample's fields."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from meterstream.broker.translation.mapping import KEY, TIMESTAMP, VALUE, WORDS, Content, path_text
from meterstream.broker.translation.sampled_field import NUMBER, TIME, SampledField

_AMOUNTS = ("index", "usage", "amount")
_DATE = r"\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-][\d:]+)?"
_YEAR_S = 366 * 86_400


class Guess:
    """A guessed mapping, with no register yet.

    `columns` adds to the `given` ones, and `notes` say what is unsure, by its subject.
    """

    def __init__(
        self, fields: Sequence[SampledField], given: Mapping[str, str], kind: str | None
    ) -> None:
        """`kind` is `index` or `usage`, or None to go by the amount's name."""
        self._kind, self._fields = kind, fields
        self.columns, self.notes = dict(given), dict[str, str]()
        self._choose_meter()
        for key in ("received_at", "start", "end"):
            self._choose(key, lambda field: _is_time(field) and len(field.distinct) > 1)
        for key in ("unit", "region", "commodity"):
            self._choose(key, lambda field: field.is_name)
        self._choose("estimated", lambda field: field.looks(f"(?i){'|'.join(WORDS[Content.FLAG])}"))
        self._choose_time()
        self._choose_amount(given)

    @property
    def meter(self) -> SampledField | None:
        return self._field("meter")

    @property
    def unit(self) -> str | None:
        amount = self._field("index") or self._field("usage")
        return amount.unit if amount else None

    def labels(self) -> list[SampledField]:
        """The free fields that could name a meter or a register."""
        labels = [
            field
            for field in self.free()
            if field.is_name
            and not field.looks(r"-?\d+\.\d+")
            and (field.is_named("meter", "register") or _could_label(field))
        ]
        return [self._with_other_names(f, [o for o in labels if _is_like(f, o)]) for f in labels]

    def _field(self, key: str) -> SampledField | None:
        """The field that a key is mapped to. Several count as one."""
        texts = _parts(self.columns.get(key, ""))
        found = [field for text in texts for field in self._fields if field.text == text]
        for other in found[1:]:
            found[0] = found[0].or_else(other)
        return found[0] if found else None

    def free(self) -> list[SampledField]:
        """The fields that no key is mapped to."""
        taken = {part for text in self.columns.values() for part in _parts(text)}
        return [field for field in self._fields if field.text not in taken]

    def _choose(self, key: str, suits: Callable[[SampledField], bool]) -> None:
        named = [field for field in self.free() if field.is_named(key) and suits(field)]
        if named and key not in self.columns:
            best = min(named, key=lambda f: (-round(len(f.values), -1), f.rank(key), len(f.path)))
            alike = [f for f in self.free() if f in named or f.distinct & best.distinct]
            self._take(key, best, [field for field in alike if suits(field)])

    def _take(self, key: str, best: SampledField, others: Sequence[SampledField]) -> None:
        field = self._with_other_names(best, others)
        self.columns[key] = field.text
        if len(field.paths) > 1:
            self.notes[field.text] = (
                f"No record has more than one of {field.text}, so they are taken for one field "
                "that was renamed. Check that they mean the same."
            )

    def _with_other_names(
        self, field: SampledField, others: Sequence[SampledField]
    ) -> SampledField:
        for other in others:
            if field.values.keys().isdisjoint(other.values):
                # A meter changes to a new name once. Fields that take turns are two things.
                sides = dict.fromkeys(field.values, 0.0) | dict.fromkeys(other.values, 1.0)
                turns = [sum(a != b for a, b in pairwise(run)) for run in self._by_meter(sides)]
                if not self.meter or 2 * sum(n > 2 for n in turns) <= sum(n > 0 for n in turns):
                    field = field.or_else(other)
        return field

    def _by_meter(self, values: Mapping[int, float]) -> list[list[float]]:
        meter, runs = self.meter, defaultdict[str | None, list[float]](list)
        for place, value in sorted(values.items()):
            runs[meter.texts.get(place) if meter else None].append(value)
        return list(runs.values())

    def _choose_meter(self) -> None:
        self._choose("meter", lambda field: field.is_name)
        names = [field for field in self.free() if field.is_name and not field.looks(TIME)]
        ids = [f for f in names if f.path[0] == KEY or f.rank("id") == 0]
        if names and "meter" not in self.columns:
            best = min(
                ids or names,
                key=lambda f: (f.is_named("register"), not f.repeats, f.path[0] != KEY),
            )
            self._take("meter", best, [f for f in names if f.distinct & best.distinct])
            self.notes["meter"] = f"No name says which field is the meter: check {best.text}."

    def _choose_time(self) -> None:
        if "at" in self.columns:
            return
        times = sorted(filter(_is_time, self.free()), key=_unlike_a_readings_time)
        has_period = any(field.text == "period" for field in self._fields)
        if has_period or self.columns.keys() & {"start", "end", "period"}:
            times = [f for f in times if f.is_named("at") and not f.is_named("aside")]
        elif not times:
            self.columns["at"] = TIMESTAMP
            self.notes["at"] = "No field is a time, so Kafka's timestamp stands in for it."
        if not times:
            return
        best = times[0]
        self._take("at", best, times)
        times_of_day = [field for field in self.free() if field.looks(_TIME_OF_DAY)]
        if times_of_day and best.looks(_DATE):
            self.columns["at"] = f"{best.text}+{times_of_day[0].text}"
        if others := [f.text for f in self.free() if f in times and f.texts != best.texts]:
            self.notes["at"] = (
                f"{best.text} is taken for the time of the reading, and not {' or '.join(others)}."
            )
        elif best.is_named("aside"):
            self.notes["at"] = f"Check that {best.text} is when the meter was read."

    def _choose_amount(self, given: Mapping[str, str]) -> None:
        columns = self.columns
        key = next((key for key in ("index", "usage") if given.get(key)), None)
        if key is None and (numbers := sorted(self._numbers(), key=self._unlike_an_amount)):
            best = numbers[0]
            key = self._kind_of(best, given)
            # value_wh is no other name for value_kwh.
            units = {None, (best.unit or "").lower()}
            alike = [f for f in numbers if not best.unit or (f.unit and f.unit.lower()) in units]
            self._take(key, best, [f for f in alike if self._may_count(f)])
            if not best.is_named(*_AMOUNTS):
                self.notes["amount"] = f"No name says which field is the amount: check {best.text}."
            left = [f for f in self.free() if f in numbers and not f.is_named("register")]
            if others := [f.text for f in left if self._may_count(f)]:
                self.notes["others"] = (
                    f"Other amounts, which this leaves out: {', '.join(others)}. If one is "
                    f"another register, list it too, as in --column {key}=a,b."
                )
        if key == "usage" and "at" in columns and "at" not in given:
            time = columns.pop("at")
            if columns.keys() & {"start", "end"}:
                self.notes.pop("at", None)
            else:
                columns["end"] = time
                self.notes["end"] = (
                    f"{time} is taken for an interval's end. If it is the start, say start=."
                )
        if key == "index":
            times = [columns.pop(k) for k in ("end", "start") if k in columns and k not in given]
            columns |= {"at": times[0]} if times and "at" not in columns else {}

    def _numbers(self) -> list[SampledField]:
        clock = self._field("at") or self._field("start") or self._field("end")

        def is_time(field: SampledField) -> bool:
            # An index of 1,500,000,000 Wh looks like a time too, but like one of 2017.
            is_near = clock and abs(field.typical_s - clock.typical_s) < _YEAR_S
            return field.looks(TIME) and bool(is_near or field.is_named("at"))

        return [
            field
            for field in self.free()
            if field.path[0] == VALUE
            and field.looks(NUMBER)
            and not field.is_named("diagnostic", "scale", "meter")
            and not re.search(r"\b(id|no|code)$", field.words)
            and not is_time(field)
        ]

    def _steps(self, field: SampledField) -> list[float]:
        return [b - a for run in self._by_meter(field.numbers) for a, b in pairwise(run) if a != b]

    def _may_count(self, field: SampledField) -> bool:
        return field.is_named(*_AMOUNTS) or bool(self._steps(field))

    def _unlike_an_amount(self, field: SampledField) -> tuple[int, ...]:
        steps = self._steps(field)
        return (
            not field.is_named(*_AMOUNTS),
            field.is_named("aside"),
            field.is_named("register") and field.repeats,  # register: 1, 2, 1, 2
            not steps,
            field.rank("index") > 0,
            not field.is_named("usage"),
            not field.is_named("amount"),
            10 * sum(step < 0 for step in steps) > len(steps),
        )

    def _kind_of(self, amount: SampledField, given: Mapping[str, str]) -> str:
        if given.keys() & {"at", "start", "end"}:
            return "index" if "at" in given else "usage"
        if self._kind:
            return self._kind
        is_usage = amount.is_named("usage") or bool(self.columns.keys() & {"start", "end"})
        key = "usage" if is_usage and not amount.is_named("index") else "index"
        self.notes["kind"] = (
            f"The sample does not show whether {path_text(amount.path)} is a "
            f"running total (index=) or an interval's use (usage=). Its name suggests {key}."
        )
        return key


def _parts(text: str) -> list[str]:
    return re.findall(r"(?:\\.|[^+|,])+", text)


def _is_time(field: SampledField) -> bool:
    is_amount = field.is_named(*_AMOUNTS) and not field.is_named("at") and field.looks(NUMBER)
    return field.looks(TIME) and not is_amount


def _unlike_a_readings_time(field: SampledField) -> tuple[float, ...]:
    # Where the names do not tell, take the earliest: a reading is taken before it is handled.
    names = field.is_named("aside"), field.rank("at") > 0, field.looks(_DATE)
    return len(field.distinct) == 1, *names, not field.is_named("at"), field.typical_s


def _could_label(field: SampledField) -> bool:
    is_measure = field.looks(NUMBER) and field.is_named(*_AMOUNTS, "scale")
    is_time = field.looks(TIME) and field.path[0] != KEY and not field.is_named("id")
    is_other = field.looks(_TIME_OF_DAY) or field.is_named("diagnostic")
    return field.repeats and not (is_measure or is_time or is_other)


def _is_like(field: SampledField, other: SampledField) -> bool:
    return bool(field.distinct & other.distinct)
