"""Which column holds what."""

import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from meterstream.files.sheets import Sheet
from meterstream.metering.errors import BadInputError

# Positions among the headings. Several for `index` are a wide file; for another key, a join.
Layout = Mapping[str, tuple[int, ...]]

# Only names that leave no doubt: "value" or "consumption" could as well be an interval's use.
_OTHER_NAMES = {
    "meter": ("meterid", "meterno", "meternumber", "meterserial", "meterserialnumber"),
    "at": ("timestamp", "datetime", "date", "time", "readat", "readdate", "readtime",
           "readingdate", "readingtime"),
    "period": ("month",),
    "index": ("reading", "meterreading", "meterindex"),
    "unit": ("units", "uom"),
    "received_at": ("received",),
    "estimated": ("isestimated",),
}  # fmt: skip
_UNITS = "m3|lit(?:re|er)s?|[km]?wh|[gm]j|kvarh|ft3|ccf|gal|therms?"
_UNIT_IN_HEADING = re.compile(
    rf"[(\[] ?({_UNITS}|l) ?[)\]]$|(?<!0)(?<!per)[ _]({_UNITS}|(?<=_)l)$|^({_UNITS})$",
    re.IGNORECASE,
)
_UTC_IN_HEADING = re.compile(r"(?<![a-z])(?:utc|gmt)[)\] ]*$", re.IGNORECASE)
_ID_IN_HEADING = re.compile(r"(?:id|no|nr|number|nummer|serial|key)\W?$", re.IGNORECASE)
_LOOKS = {
    "at": r"\d+[-./]\d+[-./]\d|\d{1,2}.[A-Za-z]{3}|1\d{9}",
    "index": r"[\d ']+([.,]\d+){0,2}$",
    "meter": r".*[^\W\d]|0\d+$",
}


@dataclass(frozen=True)
class Vocabulary:
    """The keys that a kind of file can have, and the headings that the user gave for them."""

    keys: Sequence[str]
    given: Mapping[str, str]
    essential: Sequence[Sequence[str]]  # a table is of this kind if it has one key of each group
    optional: Sequence[str] = ()  # keys that keep their usual names where the given one is absent

    def keys_of(self, heading: str) -> set[str]:
        """The keys that a heading could stand for."""
        keys = {self._given_keys.get(_folded(heading)), self._usual_keys.get(_plain(heading))}
        return {key for key in keys if key}

    def fit(self, row: Sequence[str]) -> tuple[int, int]:
        """How much a row looks like the headings: the essential keys it names, then all keys."""
        keys = {key for cell in row if cell for key in self.keys_of(cell)}
        return sum(not keys.isdisjoint(group) for group in self.essential), len(keys)

    def suits(self, row: Sequence[str]) -> bool:
        return self.fit(row)[0] == len(self.essential)

    def layout(self, sheet: Sheet) -> Layout:
        """Refuses a heading that was given and is absent, and a key that two headings claim."""
        present = {self._given_keys.get(_folded(heading)) for heading in sheet.headings}
        layout = {
            key: _given_at(sheet, key, text)
            for key, text in self.given.items()
            if text and (key in present or key not in self.optional)
        }
        taken = {position for positions in layout.values() for position in positions}
        claims: dict[str, list[int]] = {}
        for position, heading in enumerate(sheet.headings):
            if position not in taken and (key := self._usual_keys.get(_plain(heading))):
                claims.setdefault(key, []).append(position)
        layout |= {
            key: _chosen(sheet, key, positions)
            for key, positions in claims.items()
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


def heading_row(rows: Sequence[Sequence[str]], vocabulary: Vocabulary) -> int:
    """The first of the best-fitting rows. If no row has a known heading, the first full one."""
    fits = [vocabulary.fit(row) for row in rows]
    if max(fits)[1] < 2:
        widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
        fullest = widths.index(max(widths))
        return fits.index(max(fits)) if widths[fits.index(max(fits))] > 2 else fullest
    return fits.index(max(fits))


def unit_in(heading: str) -> str | None:
    """The unit in a heading such as `Index (m³)` or `total_kwh`."""
    match = _UNIT_IN_HEADING.search(unicodedata.normalize("NFKC", heading).strip())
    return match[match.lastindex or 0] if match else None


def says_utc(heading: str) -> bool:
    return bool(_UTC_IN_HEADING.search(heading))


def missing_columns(sheet: Sheet, layout: Layout, keys: Sequence[str]) -> BadInputError:
    """A refusal that lists the headings and proposes an option for each missing key."""
    taken = {position for positions in layout.values() for position in positions}
    advice = {}
    for key in sorted(keys, key=lambda key: key == "meter"):  # much can pass for an id
        position = _likely(sheet, key, taken)
        heading = "HEADING" if position is None else sheet.headings[position].strip()[:80]
        advice[key] = f"--column {shlex.quote(f'{key}={heading}')}"
        if key in ("meter", "unit") and position is None:
            advice[key] = f"--{key} {key.upper()} (or {advice[key]})"
        taken |= set() if position is None else {position}
    return BadInputError(
        f"{sheet.name} has no column for {', '.join(keys)}. {_listed(sheet)} "
        f"Try {' '.join(advice[key] for key in keys)}"
    )


def _likely(sheet: Sheet, key: str, taken: set[int]) -> int | None:
    for position, heading in enumerate(sheet.headings):
        if key in _LOOKS and position not in taken and heading.strip():
            cells = sheet.cells.get_column(str(position), default=None)
            first = next(iter(cells.head(100).drop_nulls()), "") if cells is not None else ""
            named_as_id = key == "meter" and _ID_IN_HEADING.search(heading)
            if named_as_id or re.match(_LOOKS[key], first.strip()[:80]):
                return position
    return None


def _listed(sheet: Sheet) -> str:
    names = [repr(heading.strip()[:80]) for heading in sheet.headings if heading.strip()]
    return f"Its headings are {', '.join(names[:60])}{' and more' * (len(names) > 60)}."


def _folded(heading: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", heading)).casefold()


def _plain(heading: str) -> str:
    name = unicodedata.normalize("NFKC", heading[:200]).strip()
    return re.sub(r"[\W_]", "", _UTC_IN_HEADING.sub("", _UNIT_IN_HEADING.sub("", name))).casefold()


def _parts(key: str, text: str) -> list[str]:
    return [part.strip() for part in text.split("," if key == "index" else "+")]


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
            raise BadInputError(f"--column names {name!r}, but {missing_columns(sheet, {}, [key])}")
        positions += found
    return tuple(dict.fromkeys(positions))


def _chosen(sheet: Sheet, key: str, positions: list[int]) -> tuple[int, ...]:
    by_name = {_plain(sheet.headings[position]): position for position in positions}
    if len(positions) == 1:
        return (positions[0],)
    if len(by_name) == len(positions):
        # Beside a "reading", an "index" is as likely to be a data frame's row numbers.
        if _plain(key) in by_name and key != "index":
            return (by_name[_plain(key)],)
        date, time = sorted(by_name)[:2]
        if len(by_name) == 2 and date.endswith("date") and time == f"{date[:-4]}time":
            return by_name[date], by_name[time]
    rivals = [sheet.headings[position].strip()[:80] for position in positions[:10]]
    raise BadInputError(
        f"{sheet.name} has several columns that could be {key}: {', '.join(map(repr, rivals))}. "
        f"Choose one, as in --column {shlex.quote(f'{key}={rivals[-1]}')}"
    )
