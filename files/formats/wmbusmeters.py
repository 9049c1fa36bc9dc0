"""The JSON that wmbusmeters prints: each running total in a telegram is a register."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from meterstream.files.columns.headings import unit_in
from meterstream.files.formats import json
from meterstream.files.formats.content import Content
from meterstream.files.formats.receivers import chosen_fields, receiver_sheet
from meterstream.files.sheets import Sheet

_COMMON = ("id", "timestamp", "media")
_UNITS = {"m3": "m3", "l": "l", "wh": "Wh", "kwh": "kWh", "mwh": "MWh", "mj": "MJ", "gj": "GJ"}
_UNITS |= {"kvarh": "kvarh", "kvah": "kVAh", "m3c": "m3C"}  # the last is volume times temperature
# The usual totals get short register names. Users have stored these, so they must not change.
_USUAL_TOTAL = re.compile(
    r"total(?:_energy)?(?:_consumption)?(?:_(volume|production))?(_tariff_?\d+)?"
    r"_(?:m3|l|kwh|mwh|gj|mj)"
)
# These words mark an older reading that the meter has stored, or an amount within a period.
_NOT_RUNNING = re.compile(
    r"(?:^|_)(?:target|at|set|date|due|billing|history|historic|storage|stored|last|prev|previous"
    r"|ago|current|period|year|years|yearly|month|months|monthly|week|day|daily|max|min|limit"
    r"|january|february|march|april|may|june|july|august|september|october|november|december"
    r"|jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)\d*_",
    re.IGNORECASE,
)
_COMMODITIES = {
    "^(?:warm|hot) water$": "hot water",
    "^waste water$": "waste water",
    "water$": "water",
    "^cooling": "cooling",
    "^heat(?:$| volume|/)": "heat",
    **{f"^{name}$": name for name in ("electricity", "gas", "oil", "steam", "compressed air")},
}


def recognises(content: Content) -> bool:
    return json.first_record(content).keys() >= set(_COMMON)


def sheets(content: Content) -> Iterator[Sheet]:
    chosen = chosen_fields(content.options)

    def is_read(name: str) -> bool:
        return name in chosen if chosen else _is_running_total(name)

    for batch in json.batches(content):
        columns = json.fields(batch.records, lambda name: name in _COMMON or is_read(name))
        absent = pl.repeat(None, len(batch.records), dtype=pl.String, eager=True)
        common = pl.DataFrame({key: columns.get(key, absent) for key in _COMMON}).with_row_index()
        parts = [
            _readings(
                common.with_columns(amount=amounts), name, chosen, _has_usual_total(name, columns)
            )
            for name, amounts in columns.items()
            if is_read(name)
        ]
        yield receiver_sheet(content.name, batch, parts, "wmbusmeters")


def _is_running_total(name: str) -> bool:
    return name.rpartition("_")[2] in _UNITS and "_" in name and not _NOT_RUNNING.search(name)


def _has_usual_total(name: str, columns: dict[str, pl.Series]) -> pl.Expr:
    """Whether each telegram also has a `total_...` field that would get this field's register."""
    stem, _, unit = name.rpartition("_")
    kinds = ["volume_"] if stem == "volume" else ["", "energy_", "energy_consumption_"]
    usual = [f"total_{kind}{unit}" for kind in kinds]
    found = [pl.lit(columns[other].is_not_null()) for other in usual if other in columns]
    return pl.any_horizontal(pl.lit(False), *found)


def _readings(
    telegrams: pl.DataFrame, name: str, chosen: Sequence[str], has_usual_total: pl.Expr
) -> pl.DataFrame:
    """One field's readings. The register's name starts with the medium, as in `heat volume`."""
    media, (stem, _, unit) = pl.col("media"), name.rpartition("_")

    def named(*words: str | None) -> pl.Expr:
        parts = (pl.lit(word.strip("_")) for word in words if word)
        return pl.concat_str(media.replace("", None), *parts, separator=" ", ignore_nulls=True)

    if usual := _USUAL_TOTAL.fullmatch(name):
        register = named(*usual.groups())
    elif chosen:
        register = named(name)
    elif stem in ("heat", "energy", "volume"):  # a driver's other name for a usual total
        register = (
            pl.when(has_usual_total).then(named(name)).otherwise(named(stem * (stem == "volume")))
        )
    else:
        register = named(stem.removeprefix("total_").replace("_", " "))
    media_names = telegrams["media"].drop_nulls().unique()
    commodities = {medium: _commodity(medium, name) for medium in media_names}
    return telegrams.select(
        place="index",
        meter="id",
        at="timestamp",
        index="amount",
        unit=pl.lit(_UNITS.get(unit) or unit_in(name), pl.String),
        register=register,
        commodity=media.replace_strict(commodities, default=None, return_dtype=pl.String),
    )


def _commodity(medium: str, field: str) -> str | None:
    found = next((name for shape, name in _COMMODITIES.items() if re.search(shape, medium)), None)
    return "cooling" if found == "heat" and "cool" in field else found
