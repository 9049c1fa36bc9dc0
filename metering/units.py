"""Spellings of one unit are one unit."""

import polars as pl

_SPELLINGS = {
    "m3": ("m3", "m³", "m^3", "cbm"),
    "l": ("l", "ltr", "liter", "liters", "litre", "litres"),
    "Wh": ("wh",),
    "kWh": ("kwh",),
    "MWh": ("mwh",),
    "MJ": ("mj",),
    "GJ": ("gj",),
    "kvarh": ("kvarh",),
    "ft3": ("ft3", "ft³", "ft^3"),
    "ccf": ("ccf",),
    "gal": ("gal", "gallon", "gallons"),
    "therm": ("therm", "therms"),
}
_UNIT_BY_SPELLING = {spelling: unit for unit, known in _SPELLINGS.items() for spelling in known}


def canonical(text: str) -> str:
    """The usual spelling of a known unit. Any other only loses the white space around it."""
    unit = text.strip()
    return _UNIT_BY_SPELLING.get(unit.lower(), unit)


def canonical_unit(unit: pl.Expr) -> pl.Expr:
    """`canonical` for a column."""
    return unit.map_batches(_canonical_units, pl.String, is_elementwise=True)


def _canonical_units(units: pl.Series) -> pl.Series:
    distinct = units.unique().drop_nulls()
    changed = {text: usual for text in distinct if (usual := canonical(text)) != text}
    return units.replace(changed) if changed else units


# Units that convert into each other. Each is a thousand times the one before.
_LADDERS = (("l", "m3"), ("Wh", "kWh", "MWh"))
_PLACES = {unit: (ladder[0], power) for ladder in _LADDERS for power, unit in enumerate(ladder)}
POWERS = 3


def base_and_power(unit: str) -> tuple[str, int]:
    """A canonical unit as a base and a power of 1,000: kWh is ("Wh", 1), and gal is ("gal", 0)."""
    return _PLACES.get(unit, (unit, 0))


def units_of(base: str) -> list[str]:
    """The unit for each of the `POWERS`. One that does not exist is spelt as the base."""
    ladder = next((ladder for ladder in _LADDERS if ladder[0] == base), ())
    return [*ladder, *[base] * (POWERS - len(ladder))]
