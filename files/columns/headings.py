"""Matches a table's headings to *keys*, which are our own names for columns: `meter`, `at`, ..."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

from meterstream.files.options import AMOUNT_KEYS, DateOrder
from meterstream.files.sheets import Sheet
from meterstream.metering.calendar import HOUR_MS, MINUTE_MS
from meterstream.metering.errors import BadInputError

# The positions of each key's columns. Several columns of amounts are several registers or meters.
# Several columns for any other key are joined, as a date and a time are.
Layout = Mapping[str, tuple[int, ...]]

# Only unambiguous names: "value" or "energy" could be an index or an interval's usage.
_OTHER_NAMES = {
    "meter": ("meterid", "meterno", "meternumber", "meterserial", "meterserialnumber"),
    "at": ("timestamp", "datetime", "date", "time", "readat", "readdate", "readtime",
           "readingdate", "readingtime"),
    "period": ("month",),
    "index": ("reading", "meterreading", "meterindex"),
    "usage": ("consumption", "usagekw", "consumptionkw"),
    "start": ("startdate", "starttime", "startdatetime", "starttimestamp", "startat", "from",
              "fromdate", "fromtime", "intervalstart", "periodstart"),
    "end": ("enddate", "endtime", "enddatetime", "endtimestamp", "endat", "to", "todate", "totime",
            "until", "untildate", "untiltime", "intervalend", "periodend"),
    "unit": ("units", "uom"),
    "received_at": ("received",),
    "estimated": ("isestimated",),
    "account": ("accountid", "accountno", "accountnumber"),
    "from": ("fromdate", "fromtime", "start", "startdate", "starttime", "validfrom", "movein",
             "moveindate"),
    "to": ("todate", "totime", "until", "end", "enddate", "endtime", "validto", "moveout",
           "moveoutdate"),
    "cycle_day": ("billingday", "billday", "billcycleday", "billingcycleday"),
    "days": ("day", "weekdays", "daysofweek"),
    "months": ("month",),
}  # fmt: skip
_UNITS = "m3|lit(?:re|er)s?|[km]?wh|[gm]j|kvarh|ft3|ccf|gal|therms?"
_IN = "(?i:in|en|em|i|w|v) "  # as in `Valeur (en kW)`
_UNIT_IN_HEADING = re.compile(
    rf"[(\[] ?(?:{_IN})?({_UNITS}|l) ?[)\]]$|(?<!0)(?<!per)[ _]({_UNITS}|(?<=_)l)$|^({_UNITS})$",
    re.IGNORECASE,
)
_RATE_IN_HEADING = re.compile(
    rf"[(\[] ?(?:{_IN})?([kMm]?W|KW|kw|m3/h|l/h) ?[)\]]$|[ _](kW|kw|KW)$| {_IN}(M?W)$"
)
# `UTC Start`, `startUtc` or `End (GMT+5:30)`. These name no single offset: `GMT or BST`,
# `UTC+1/+2`, `UTC offset`, and Windows' `(UTC+01:00) Berlin`.
_UTC_IN_HEADING = re.compile(
    r"(?:(?<![A-Za-z/])(?:utc|gmt)|(?<![A-Z/])(?:UTC|GMT|Utc|Gmt))(?![a-z]|[A-Z]{2})"
    r"(?: ?(?P<sign>[-+\u2212]) ?(?P<hours>1[0-4]|0?[0-9])(?::?(?P<minutes>[0-5][0-9]))?"
    r"(?!\)? [A-Z]))?(?![0-9]|[:.,][0-9]| ?/| or | ?[-+\u2212] ?[0-9]|[ _]?(?i:offset))"
)
_DATE_IN_HEADING = re.compile(r"(?i)(?<![a-z])(dd|tt|jj|mm)[-./](?!\1)(dd|tt|jj|mm)[-./][yja]{2}")


class MissingColumnsError(BadInputError):
    """Lists the headings, so that the user can name the right ones."""

    def __init__(self, sheet: Sheet, keys: Sequence[str], absent_heading: str = "") -> None:
        self.sheet = sheet
        self.cause = f"{sheet.name} has no column for {', '.join(keys)}."
        if absent_heading:
            self.cause = f"--column names {absent_heading!r}, but {self.cause}"
        ways = [f"--{key} {key.upper()}" for key in ("meter", "unit") if key in keys]
        if sheet.is_keyed:
            super().__init__(
                f"{sheet.name} does not state its {', '.join(keys)}. Give {' '.join(ways)}"
            )
            return
        self.cause += f" {listed_headings(sheet)}"
        constants = f", or give {' '.join(ways)}" * bool(ways)
        super().__init__(f"{self.cause} Name a column with --column KEY=HEADING{constants}")


@dataclass(frozen=True)
class Vocabulary:
    """The keys that a kind of file can have, and the headings that `--column` gave for them."""

    keys: Sequence[str]
    given: Mapping[str, str]
    essential: Sequence[Sequence[str]]  # a table is of this kind if it has one key of each group
    optional: Sequence[str] = ()  # for these, the usual names apply if the given one is absent

    def keys_of(self, heading: str) -> set[str]:
        """The keys that a heading could stand for."""
        keys = {self._given_keys.get(_folded(heading)), self._usual_keys.get(_plain(heading))}
        return {key for key in keys if key}

    def fit(self, row: Sequence[str]) -> tuple[int, int]:
        """Score a row as headings: how many `essential` groups it names, then how many keys."""
        keys = {key for cell in row if cell for key in self.keys_of(cell)}
        return sum(not keys.isdisjoint(group) for group in self.essential), len(keys)

    def suits(self, row: Sequence[str]) -> bool:
        return self.fit(row)[0] == len(self.essential)

    def without(self, *keys: str) -> Self:
        return replace(
            self,
            keys=[key for key in self.keys if key not in keys],
            given={key: heading for key, heading in self.given.items() if key not in keys},
        )

    def layout(self, sheet: Sheet) -> Layout:
        """Find each key's columns. Raises if a given heading is absent, or two could be one key."""
        present = {self._given_keys.get(_folded(heading)) for heading in sheet.headings}
        layout = {
            key: _given_at(sheet, key, text)
            for key, text in self.given.items()
            if text and (key in present or key not in self.optional)
        }
        taken = {position for positions in layout.values() for position in positions}
        candidates: dict[str, list[int]] = {}
        for position, heading in enumerate(sheet.headings):
            key = self._usual_keys.get(_plain(heading))
            if key and (position not in taken or key == "commodity"):  # it can be the register too
                candidates.setdefault(key, []).append(position)
        layout |= {
            key: _chosen(sheet, key, positions)
            for key, positions in candidates.items()
            if key not in layout
        }
        return {key: layout[key] for key in self.keys if key in layout}

    @cached_property
    def _usual_keys(self) -> dict[str, str]:
        free = (
            key
            for key in self.keys
            if key not in self.given or (key in self.optional and self.given[key])
        )
        return {name: key for key in free for name in (_plain(key), *_OTHER_NAMES.get(key, ()))}

    @cached_property
    def _given_keys(self) -> dict[str, str]:
        return {
            _folded(heading): key
            for key, text in self.given.items()
            for heading in (text, *_parts(key, text))
            if heading
        }


def unit_in(heading: str) -> str | None:
    """The unit in a heading such as `Index (m³)` or `total_kwh`."""
    match = _UNIT_IN_HEADING.search(unicodedata.normalize("NFKC", heading).strip())
    return match[match.lastindex or 0] if match else None


def bare_unit(cell: str) -> str | None:
    """The unit, if a cell holds nothing else: `kWh` or `[kWh]`."""
    text = cell.strip().strip("([ ])")
    unit = unit_in(f"({text})") or _rate_in(f"({text})")
    return unit if unit and len(unit) == len(text) else None


def unit_at(sheet: Sheet, position: int, key: str) -> str | None:
    """The unit that a table states above a column. Only usage can be a mean rate, such as kW."""
    heading = sheet.headings[position]
    stated = unit_in(heading) or sheet.units.get(position)
    return stated or (_rate_in(heading) if key == "usage" else None)


def _rate_in(heading: str) -> str | None:
    match = _RATE_IN_HEADING.search(unicodedata.normalize("NFKC", heading).strip())
    return match[match.lastindex or 0] if match else None


def stated_offset_ms(headings: Iterable[str]) -> int | None:
    """The offset from UTC that one of the headings states: an hour for `Start (UTC+1)`."""
    for found in filter(None, map(_UTC_IN_HEADING.search, headings)):
        size_ms = int(found["hours"] or 0) * HOUR_MS + int(found["minutes"] or 0) * MINUTE_MS
        return size_ms if found["sign"] == "+" else -size_ms
    return None


def stated_date_order(headings: Iterable[str]) -> DateOrder | None:
    """The order that headings such as `DD.MM.YYYY` or `Datum (TT.MM.JJJJ)` agree on."""
    found = filter(None, map(_DATE_IN_HEADING.search, headings))
    orders: set[DateOrder] = {"mdy" if match[1].lower() == "mm" else "dmy" for match in found}
    return orders.pop() if len(orders) == 1 else None


def listed_headings(sheet: Sheet) -> str:
    names = [repr(heading.strip()[:80]) for heading in sheet.headings if heading.strip()]
    return f"Its headings are {', '.join(names[:60])}{' and more' * (len(names) > 60)}."


@lru_cache(256)  # JSON asks about the same keys for every object
def _folded(heading: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", heading)).casefold()


@lru_cache(256)
def _plain(heading: str) -> str:
    name = unicodedata.normalize("NFKC", heading[:200]).strip()
    return re.sub(r"[\W_]", "", _UTC_IN_HEADING.sub("", _UNIT_IN_HEADING.sub("", name))).casefold()


def _parts(key: str, text: str) -> list[str]:
    return [part.strip() for part in text.split("," if key in AMOUNT_KEYS else "+")]


def _given_at(sheet: Sheet, key: str, text: str) -> tuple[int, ...]:
    places: dict[str, list[int]] = {}
    for position, heading in enumerate(sheet.headings):
        places.setdefault(_folded(heading), []).append(position)
    positions = []
    for name in [text] if _folded(text) in places else dict.fromkeys(_parts(key, text)):
        alike = places.get(_folded(name), [])
        found = [
            position for position in alike if sheet.headings[position].strip() == name
        ] or alike
        if len(found) > 1:
            raise BadInputError(
                f"{sheet.name} has {len(found)} columns headed {name!r}; rename one"
            )
        if not found:
            raise MissingColumnsError(sheet, [key], name)
        positions += found
    return tuple(dict.fromkeys(positions))


def _chosen(sheet: Sheet, key: str, positions: list[int]) -> tuple[int, ...]:
    """Pick among the columns whose headings all stand for one key, or ask the user to."""
    by_name = {_plain(sheet.headings[position]): position for position in positions}
    zoned = [n for n in positions if _UTC_IN_HEADING.search(sheet.headings[n])]
    if len(zoned) < len(positions) and {_plain(sheet.headings[n]) for n in zoned} == set(by_name):
        return _chosen(sheet, key, zoned)  # `UTC Start` is surer than `Start`
    if len(positions) == 1:
        return (positions[0],)
    if len(by_name) == len(positions):
        # Beside a "reading", an "index" is as likely to be a data frame's row numbers.
        if _plain(key) in by_name and key != "index":
            return (by_name[_plain(key)],)
        date, time = sorted(by_name)[:2]
        if len(by_name) == 2 and date.endswith("date") and time == f"{date[:-4]}time":
            return by_name[date], by_name[time]
    names = [sheet.headings[position].strip()[:80] for position in positions[:10]]
    raise BadInputError(
        f"{sheet.name} has several columns that could be {key}: {', '.join(map(repr, names))}. "
        f"Choose one, as in --column {shlex.quote(f'{key}={names[-1]}')}"
    )
