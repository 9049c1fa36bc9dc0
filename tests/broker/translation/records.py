"""Source records, and what the translator makes of them."""

import json
from decimal import Decimal

from meterstream.broker.fetched import Fetched, PackedBatch
from meterstream.broker.outgoing import Outgoing, whole_batch
from meterstream.broker.topics import Role
from meterstream.broker.translation.mapping import FieldMapping
from meterstream.broker.translation.regrouping import as_fetched
from meterstream.broker.translation.translator import Translator

NOW_MS = 1_767_225_600_000  # 2026


def mapping_of(columns, **more):
    return FieldMapping(dict(pair.split("=") for pair in columns.split()), **more)


def fetched(values, keys=None, timestamp_ms=NOW_MS):
    """One packed batch, as a broker sends it."""
    contents = [json.dumps(v).encode() if isinstance(v, dict) else v for v in values]
    keys, timestamps_ms = keys or [None] * len(values), [timestamp_ms] * len(values)
    (body,) = Outgoing.of(Role.READINGS, 0, keys, contents, timestamps_ms).bodies
    return Fetched([PackedBatch(whole_batch(body))])


def translated(mapping, values, keys=None, schemas=(), **more):
    translator = Translator(mapping, "ami", 4)
    for schema_id, schema in dict(schemas).items():
        translator.learn(schema_id, schema)
    return translator.translate(fetched(values, keys, **more), 2)


def readings_of(mapping, values, **more):
    return as_dicts(translated(mapping, values, **more))


def as_dicts(found):
    """With exact numbers, and in the order of their source records."""
    rows = [
        json.loads(r.value, parse_float=Decimal, parse_int=Decimal) for r in as_fetched([found])
    ]
    return sorted(rows, key=lambda row: int(row["origin"].split()[-1]))
