"""The JSON that radio receivers print, turned into readings."""

import re
from collections.abc import Mapping

from meterstream.files.headings import unit_in
from meterstream.files.options import Format

Record = Mapping[str, str | None]

RECEIVER_HEADINGS = ("meter", "at", "index", "unit", "register")

# Running totals only: `target_m3` and `total_at_set_date_m3` are older readings, stored.
_WMBUS_TOTAL = re.compile(
    r"total(?:_energy)?(?:_consumption)?(?:_(volume|production))?(_tariff_?\d+)?"
    r"_(?:m3|l|kwh|mwh|gj|mj)"
)
_RTLAMR_METER = ("Message.ID", "Message.EndpointID", "Message.ERTSerialNumber")
_RTLAMR_INDEX = ("Message.Consumption", "Message.LastConsumptionCount", "Message.LastConsumption")


def receiver_of(record: Record) -> Format | None:
    if {"media", "id", "timestamp"} <= record.keys():
        return "wmbusmeters"
    if "Time" in record and not record.keys().isdisjoint(_RTLAMR_METER):
        return "rtlamr"
    return None


def wmbusmeters_readings(record: Record, fields: list[str]) -> list[Record]:
    """One reading for each running total, or for each of `fields`.

    The medium is part of the register, so that totals never add gas to water.
    """
    readings: list[Record] = []
    for name, index in record.items():
        total = _WMBUS_TOTAL.fullmatch(name)
        if index is not None and (name in fields if fields else total):
            kind = total.groups() if total else (name,)
            words = (word.strip("_") for word in (record.get("media"), *kind) if word)
            values = (
                record.get("id"),
                record.get("timestamp"),
                index,
                unit_in(name),
                " ".join(words),
            )
            readings.append(dict(zip(RECEIVER_HEADINGS, values, strict=True)))
    return readings


def rtlamr_readings(record: Record, fields: list[str]) -> list[Record]:
    """The message type is the register: one meter may count in a different scale in each."""
    meter = next((record[name] for name in _RTLAMR_METER if name in record), None)
    names = [name for name in fields or _RTLAMR_INDEX if name in record]
    return [
        {
            "meter": meter,
            "at": record.get("Time"),
            "index": record[name],
            "register": " ".join(filter(None, (record.get("Type"), name if fields else None))),
        }
        for name in (names if fields else names[:1])
    ]


RECEIVERS = {"wmbusmeters": wmbusmeters_readings, "rtlamr": rtlamr_readings}
