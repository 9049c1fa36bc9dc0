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


def canonical_unit(unit: pl.Expr) -> pl.Expr:
    """The usual spelling of a known unit. Any other is left as it is."""
    return unit.str.to_lowercase().replace_strict(_UNIT_BY_SPELLING, default=unit)
