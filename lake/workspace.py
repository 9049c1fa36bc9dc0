"""The tables that a build writes, each at the version that the last finished build left."""

from collections.abc import Iterator

import polars as pl

from meterstream.lake.curated import curated_shape
from meterstream.lake.dates import Dates
from meterstream.lake.location import Location
from meterstream.lake.manifest import Manifest
from meterstream.lake.raw import RAW
from meterstream.lake.table import Shape, Table, Traffic, on
from meterstream.metering.carry import CARRY
from meterstream.metering.facts import STATED_FACTS
from meterstream.metering.inputs import READINGS, SERIES
from meterstream.metering.results import KEYS, schemas

_TEXT, _COUNT = pl.String(), pl.Int64()
_DATED = {"build": _COUNT, "date": pl.Date()}

# A reading as `Evaluation` takes it.
NUMBERED = pl.Schema(
    {"series": pl.UInt32()} | {n: t for n, t in READINGS.items() if n not in (*SERIES, "period")}
)
# The date of a reading is the one that it ends, as for lateness.
STAGED = pl.Schema(NUMBERED | {"partition": _COUNT, "timestamp_ms": _COUNT} | _DATED)
STAGED_FACTS = pl.Schema(STATED_FACTS | {"is_stray": pl.Boolean(), "build": _COUNT})
# A series on one date, unjudged: how many readings, the last, and the rise since the date before.
SIGHTING = pl.Schema(
    {"count": _COUNT, "last_micro": _COUNT, "rise_micro": _COUNT, "last_region": _TEXT}
)
# One for each date on which a series has readings. That of the newest build counts.
DAILY_CARRY = pl.Schema(CARRY | SIGHTING | _DATED)
KNOWN_SERIES = pl.Schema(
    {"series": pl.UInt32()}
    | dict.fromkeys(SERIES, _TEXT)
    | dict.fromkeys(("first", "last"), _COUNT)  # the numbers of its readings' dates
    | {"count": _COUNT, "first_sign_ms": _COUNT}  # where its first row or silence starts
)
QUARANTINE = pl.Schema(
    {"build": _COUNT} | dict.fromkeys(("check", "reason", "detail", "meter", "origin"), _TEXT) | RAW
)
REPAIRED = pl.Schema(
    {"build": _COUNT, "source": _TEXT, "partition": _COUNT, "offset": _COUNT}
    | {"check": _TEXT, "repair": _TEXT}
)

# Up to this many series of a date are asked for by number. More are asked for as a range.
_FEW = 200


def _restatement_schema(timezone: str) -> pl.Schema:
    rows = schemas(timezone)["consumption"]
    shown = ("region", "consumption", "quality")
    return pl.Schema(
        {"build": _COUNT}
        | {name: rows[name] for name in KEYS["consumption"]}
        | {f"{age}_{name}": rows[name] for name in shown for age in ("old", "new")}
        | {"cause": _TEXT}
    )


class Workspace:
    def __init__(
        self, location: Location, manifest: Manifest, traffic: Traffic | None = None
    ) -> None:
        self.method, self.build = manifest.method, manifest.build + 1
        self.dates, zone = Dates(self.method.calendar), self.method.calendar.timezone
        self._tables: dict[str, Table] = {}

        def opened(shape: Shape) -> Table:
            table = Table(location, shape, manifest.tables.get(shape.name, 0), traffic)
            return self._tables.setdefault(shape.name, table)

        self.readings = opened(Shape("readings", STAGED, by_date=True))
        self.facts = opened(Shape("facts", STAGED_FACTS))
        self.quarantine = opened(Shape("quarantine", QUARANTINE))
        self.repairs = opened(Shape("repairs", REPAIRED))
        self.series = opened(Shape("series", KNOWN_SERIES))
        self.carries = opened(Shape("carries", DAILY_CARRY, by_date=True))
        self.silences = opened(Shape("silences", schemas(zone)["silences"]))
        self.drafts = opened(Shape("drafts", curated_shape("consumption", zone).schema, True))
        self.consumption = opened(curated_shape("consumption", zone))
        self.totals = opened(curated_shape("totals", zone))
        self.restatements = opened(Shape("restatements", _restatement_schema(zone)))

    def __iter__(self) -> Iterator[Table]:
        return iter(self._tables.values())

    def versions(self) -> dict[str, int]:
        return {name: table.version for name, table in self._tables.items()}

    def rows_in(self, table: Table, stretches: pl.DataFrame) -> pl.DataFrame:
        """The readings or carries of each `series` from date number `start` through `stop`."""
        wanted = (
            stretches.select("series", number=pl.int_ranges("start", pl.col("stop") + 1))
            .explode("number")
            .drop_nulls()
        )
        wanted = wanted.with_columns(date=self.dates.of_numbers(wanted["number"]))
        is_crowded = pl.len().over("number") > _FEW
        parts = [table.read(on([]))] if wanted.is_empty() else []
        if len(few := wanted.filter(~is_crowded)):
            listed = ", ".join(map(str, few["series"].unique()))
            parts.append(table.read(f"{on(set(few['date'].unique()))} AND series IN ({listed})"))
        if len(many := wanted.filter(is_crowded)):
            low, high = many.select(low=pl.min("series"), high=pl.max("series")).row(0)
            days = on(set(many["date"].unique()))
            parts.append(table.read(f"{days} AND series BETWEEN {low} AND {high}"))
        return pl.concat(parts).join(wanted, on=("series", "date"))
