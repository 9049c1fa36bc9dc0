"""The compiled reader against fastavro."""

import io
import json
import os
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import count

import fastavro
import numpy as np
import pytest

from meterstream.broker.translation.mapping import VALUE
from meterstream.broker.translation.registry import Schema
from meterstream.broker.translation.translated import SchemasNeededError
from meterstream.broker.translation.translator import Translator, found_at
from meterstream.broker.wire.members import Kind
from meterstream.broker.wire.unpacking import Unpacked
from tests.broker.translation.records import as_dicts, fetched, mapping_of, readings_of

SCHEMAS = int(os.environ.get("METERSTREAM_FUZZ_SCHEMAS", 150))
KEYS = ["a", "b", "a_key_of_over_eight_bytes"]
AT = {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}


def framed(schema, datum, schema_id=1):
    content = io.BytesIO()
    fastavro.schemaless_writer(content, schema, datum)
    return b"\0" + schema_id.to_bytes(4) + content.getvalue()


def record_of(*fields, name="Read"):
    return {"type": "record", "name": name, "fields": list(fields)}


def any_time(draw, unit, zone):
    first = datetime(1, 1, 2, tzinfo=zone) if zone else datetime(1971, 1, 1)  # noqa: DTZ001
    return first + timedelta(**{unit: draw.randrange(10 ** draw.choice((14, 11)))})


def any_type(draw, names, depth=0):
    """A schema, and a function that draws a value of it."""
    scale, digits = draw.randrange(9), draw.choice((3, 12, 30))
    decimal = {"logicalType": "decimal", "precision": 38, "scale": scale}

    def any_decimal():
        return Decimal(f"{draw.randrange(-(10**digits), 10**digits)}e-{scale}")

    def any_float():
        return draw.choice(
            [
                round(draw.uniform(-1e4, 1e4), 2),
                draw.uniform(0, 10.0 ** draw.randrange(-9, 20)),
                0.0,
            ]
        )

    def logical(kind, name):
        return {"type": kind, "logicalType": name}

    leaves = [
        ("null", lambda: None),
        ("boolean", lambda: draw.random() < 0.5),
        ("int", lambda: draw.randrange(-(2**31), 2**31)),
        ("long", lambda: draw.choice([-(2**63), 2**63 - 1, draw.randrange(10**6)])),
        ("float", any_float),
        ("double", any_float),
        ("string", lambda: "".join(draw.choices('a"é\0𝄞', k=draw.randrange(12)))),
        ({"type": "enum", "name": next(names), "symbols": KEYS}, lambda: draw.choice(KEYS)),
        ({"type": "fixed", "name": next(names), "size": 3}, lambda: b"abc"),
        ({"type": "bytes"} | decimal, any_decimal),
        ({"type": "fixed", "name": next(names), "size": 17} | decimal, any_decimal),
        (logical("int", "date"), lambda: date.fromordinal(draw.randrange(1, 3_652_059))),
        (logical("long", "timestamp-millis"), lambda: any_time(draw, "milliseconds", UTC)),
        (logical("long", "timestamp-micros"), lambda: any_time(draw, "microseconds", UTC)),
        (logical("long", "local-timestamp-millis"), lambda: any_time(draw, "milliseconds", None)),
    ]
    kind = draw.choice(["leaf", "leaf", "record", "union", "array", "map"]) if depth else "record"
    if kind == "leaf" or depth > 3:
        return draw.choice(leaves)
    if kind == "union":
        parts = (
            [leaves[0], leaves[6], draw.choice([*leaves[1:6], any_type(draw, names)])]
            if depth < 3
            else [leaves[0], draw.choice(leaves[1:])]
        )
        draw.shuffle(parts)
        return [schema for schema, _ in parts], lambda: draw.choice(parts)[1]()
    if kind == "record":
        parts = {key: any_type(draw, names, depth + 1 + (draw.random() < 0.5)) for key in KEYS}
        schema = record_of(
            *({"name": k, "type": s} for k, (s, _) in parts.items()), name=next(names)
        )
        return schema, lambda: {key: value() for key, (_, value) in parts.items()}
    held, value = any_type(draw, names, depth + 1)
    if kind == "array":
        return {"type": kind, "items": held}, lambda: [value() for _ in range(draw.randrange(3))]
    return {"type": kind, "values": held}, lambda: {k: value() for k in draw.sample(KEYS, 2)}


def assert_same(found, value):
    kind, text = found or (None, None)
    if value is None or isinstance(value, dict | list):
        assert kind == {type(None): None, dict: Kind.OBJECT, list: Kind.ARRAY}[type(value)]
    elif isinstance(value, bool):
        assert (kind, text) == (Kind.BOOLEAN, str(value).lower())
    elif isinstance(value, datetime):
        assert datetime.fromisoformat(text) == value.replace(
            microsecond=value.microsecond // 1000 * 1000
        )
    elif isinstance(value, float):
        slack = max(abs(value) * 2**-23, 5.1e-7)  # `test_floats_…` is exact
        assert (kind, float(text)) == (Kind.NUMBER, pytest.approx(value, abs=slack))
    elif isinstance(value, int | Decimal):
        assert (kind, Decimal(text)) == (Kind.NUMBER, value)
    else:
        assert (kind, text) == (
            Kind.TEXT,
            value.decode() if isinstance(value, bytes) else str(value),
        )


def value_at(datum, path):
    for name in path[1:]:
        datum = datum.get(name) if isinstance(datum, dict) else None
    return datum


def found_in(schema, values, paths):
    records = [Unpacked(n, 0, None, value, []) for n, value in enumerate(values)]
    return found_at(paths, records, {1: Schema("AVRO", json.dumps(schema))})


def without_logical_types(schema):
    """fastavro fails on a date beyond Python's, which is no fault of the encoding."""
    if isinstance(schema, dict):
        return {k: without_logical_types(v) for k, v in schema.items() if k != "logicalType"}
    return list(map(without_logical_types, schema)) if isinstance(schema, list) else schema


def test_any_schema_is_read_as_fastavro_reads_it():
    compared = damaged = 0
    for seed in range(SCHEMAS):
        draw = random.Random(seed)
        schema, value = any_type(draw, (f"N{n}" for n in count()))
        parsed, plain = map(fastavro.parse_schema, (schema, without_logical_types(schema)))
        paths = [(VALUE, *draw.choices(KEYS, k=draw.randrange(1, 5))) for _ in range(12)]
        values = [framed(parsed, value()) for _ in range(5)]
        for content, found in zip(values, found_in(schema, values, paths), strict=True):
            datum = fastavro.schemaless_reader(io.BytesIO(content[5:]), parsed)
            for path in paths:
                assert_same(found.get(path), value_at(datum, path))
                compared += path in found
        # A record that is cut short is never read, and a damaged one only if fastavro can read it.
        short = [content[: draw.randrange(5, len(content))] for content in values if content[5:]]
        assert not any(found_in(schema, short, paths))
        broken = [bytearray(content) for content in values * 4 if content[5:]]
        for content in broken:
            content[draw.randrange(5, len(content))] = draw.randrange(256)
        for content, found in zip(broken, found_in(schema, map(bytes, broken), paths), strict=True):
            if found:
                stream = io.BytesIO(content[5:])
                fastavro.schemaless_reader(stream, plain, handle_unicode_errors="replace")
                assert stream.read() == b""
            damaged += not found
    assert min(compared, damaged) > 2 * SCHEMAS


@pytest.mark.parametrize(("kind", "width"), [("float", np.float32), ("double", np.float64)])
def test_floats_are_written_with_the_fewest_decimals(kind, width):
    draw, schema = random.Random(3), record_of({"name": "a", "type": kind})
    numbers = [
        width(round(draw.uniform(-1, 1) * 10 ** draw.randrange(7), draw.randrange(9)))
        for _ in range(2000)
    ]
    found = found_in(schema, [framed(schema, {"a": float(n)}) for n in numbers], [(VALUE, "a")])
    for number, each in zip(numbers, found, strict=True):
        shortest = Decimal(np.format_float_positional(number))
        if shortest.as_tuple().exponent < -6:
            with localcontext(prec=100):
                shortest = Decimal(float(number)).quantize(Decimal("1e-6"), ROUND_HALF_UP)
        written = Decimal(each[VALUE, "a"][1])
        # Two texts can be equally short, and both read back as the same float.
        assert written == shortest or (width(written), len(str(written))) == (
            number,
            len(str(shortest)),
        )


def outcome(index_type, content, *more, referred=()):
    schema = record_of(AT, *more, {"name": "index", "type": index_type})
    (record,) = readings_of(
        mapping_of("meter=at", unit="m3", has_registry=True),
        [b"\0\0\0\0\1\2" + content],
        schemas={1: Schema("AVRO", json.dumps(schema), tuple(map(json.dumps, referred)))},
    )
    return record.get("detail") or record["index"]


def test_numbers_that_are_none_or_too_large_are_rejected():
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 99, "scale": 2}
    assert outcome("double", struct.pack("<d", float("nan"))) == "`index` is not a number"
    assert outcome(decimal, b"\0") == "`index` is not a number"
    assert outcome(decimal, b"\x50" + b"\xff" * 39 + b"\xfb") == Decimal("-0.05")
    assert (
        outcome(decimal, b"\x50" + b"\x01" * 40)
        == outcome("double", struct.pack("<d", 1e300))
        == Decimal("1e99")
    )


@pytest.mark.parametrize("columns", ["meter=x", "meter=id+x", "meter=id region=x"])
def test_a_nan_names_no_meter_or_region(columns):
    fields = ({"name": name, "type": "double"} for name in ("id", "x", "index"))
    schema = record_of(AT, *fields)
    values = [framed(schema, {"at": 0, "id": 7, "x": x, "index": 1}) for x in (2, float("nan"))]
    mapping = mapping_of(columns, unit="m3", has_registry=True)
    good, bad = readings_of(mapping, values, schemas={1: Schema("AVRO", json.dumps(schema))})
    assert (good.get("reason"), bad.get("reason")) == (None, "unreadable")
    assert bad["detail"].endswith("is not a number")


def test_an_alias_finds_a_renamed_field_unless_another_has_taken_its_name():
    renamed = {"name": "raw", "type": "int", "aliases": ["index"]}
    mapping, found = mapping_of("meter=at", unit="m3", has_registry=True), []
    for fields in ([renamed], [{"name": "index", "type": "int"}, renamed]):
        schema = record_of(AT, *fields)
        value = framed(schema, {"at": 0, "index": 5, "raw": 5000})
        found += readings_of(mapping, [value], schemas={1: Schema("AVRO", json.dumps(schema))})
    assert [record["index"] for record in found] == [5000, 5]


def test_no_length_from_the_wire_is_believed():
    huge, misfit = b"\xfe" + b"\xff" * 8 + b"\x01", "the bytes do not fit schema 1"
    nulls = {"name": "x", "type": {"type": "array", "items": "null"}}
    assert outcome("int", b"\x05\x00\x00\x0e", nulls) == 7  # a block with its size
    assert outcome("int", huge + b"\x00\x0e", nulls) == misfit
    assert (
        outcome("string", huge)
        == outcome("string", b"\x01")
        == outcome("int", b"\x02\x02")
        == misfit
    )
    chain = {
        "name": "x",
        "type": record_of({"name": "next", "type": ["null", "Link"]}, name="Link"),
    }
    assert outcome("int", b"\x02" * 50 + b"\x00\x0e", chain) == 7
    assert outcome("int", b"\x02" * 100_000 + b"\x00\x0e", chain) == misfit
    doubling = "null"
    for n in range(60):
        again = f"N{n - 1}" if n else "null"
        doubling = record_of(
            {"name": "a", "type": doubling}, {"name": "b", "type": again}, name=f"N{n}"
        )
    assert outcome("int", b"\x0e", {"name": "x", "type": doubling}) == misfit


def test_names_are_resolved_across_namespaces_and_references():
    amount = {"type": "fixed", "name": "Amount", "size": 1, "logicalType": "decimal", "scale": 1}
    outer = record_of(
        {"name": "a", "type": amount}, {"name": "b", "type": "Amount"}, name="a.b.Outer"
    )
    assert outcome("a.b.Amount", b"\x0f", referred=[outer]) == Decimal("1.5")
    assert "schema 1 is not valid Avro" in outcome("Amount", b"\x0f", referred=[outer])


def test_a_topic_can_mix_schemas_and_json_and_have_avro_keys():
    key, plain = record_of({"name": "id", "type": "long"}), b'{"at":"2025-07-14","index":2}'
    nanos = {"name": "at", "type": {"type": "long", "logicalType": "timestamp-nanos"}}
    value = record_of(nanos, {"name": "index", "type": "int"})
    values = [framed(value, {"at": 1752483600_123456789, "index": 1}), plain]
    values += [b"\0\0\0\0\3" + plain, b"\0\0\0\0\4" + plain, b"\0\0\0\0\5"]
    records = fetched(values, [framed(key, {"id": 7}, 2)] * len(values))
    schemas = {1: Schema("AVRO", json.dumps(value)), 2: Schema("AVRO", json.dumps(key))}
    schemas |= {3: Schema("JSON", "{}"), 4: Schema("PROTOBUF", ""), 5: None}
    translator = Translator(mapping_of("meter=kafka:key.id", unit="l", has_registry=True), "ami", 1)
    for needed in ([1, 2, 3, 4, 5], [4, 5]):  # what could not be used is asked for again
        with pytest.raises(SchemasNeededError) as need:
            translator.translate(records, 0)
        assert need.value.schema_ids == needed
        for schema_id in needed:
            translator.learn(schema_id, schemas[schema_id])
        found = as_dicts(translator.translate(records, 0))
        assert [r.get("detail") or (r["meter"], r["at"], r["index"]) for r in found] == [
            ("7", "2025-07-14T09:00:00.123Z", 1),
            *[("7", "2025-07-14", 2)] * 2,
            "schema 4 is PROTOBUF, and only AVRO and JSON can be read",
            "the registry has no schema 5",
        ]


def test_a_key_under_a_json_schema_is_rejected_with_that_reason():
    mapping = mapping_of("meter=kafka:key", unit="l", has_registry=True)
    value, schemas = {"at": "2025-07-14", "index": 2}, {3: Schema("JSON", "{}")}
    (found,) = readings_of(mapping, [value], keys=[b'\0\0\0\0\3"7"'], schemas=schemas)
    assert found["detail"].startswith("the key's schema 3 is of the type JSON")
