"""Two months of records with everything that is not a plain index of a customer."""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2025, 3, 1, tzinfo=UTC)
FACTS = [
    {"meter": "gas", "commodity": "gas", "report_unit": "kWh", "multiplier": 11.2},
    {"meter": "bulk", "role": "inflow", "commodity": "water"},
    {"meter": "late", "commodity": "water", "report_unit": "m3"},
]


def at(days):
    return (START + timedelta(days)).isoformat()


def records_of_day(day):
    misread = 1000 + day - (500 if 20 <= day < 40 else 0)  # it ends in a return
    spans = [(day, day + 0.5), (day + 0.5, day + 1)][: 1 if day == 7 else 2]
    usage = {"meter": "home", "unit": "m3", "commodity": "water", "estimated": day == 44}
    return [
        {"meter": "gas", "unit": "m3", "at": at(day), "index": misread},
        {"meter": "bulk", "unit": "m3", "at": at(day), "index": 9 * day},
        *(
            {"start": at(start), "end": at(end), "usage": day % 5 - 1} | usage
            for start, end in spans
        ),
        *[{"meter": "late", "unit": "l", "at": at(day), "index": 7 * day}] * (day < 10),
    ]


def values(records):
    return [json.dumps(record).encode() for record in records]
