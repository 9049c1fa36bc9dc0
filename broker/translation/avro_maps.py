"""Finds the keys of the maps in an Avro record. Its schema does not list them."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import count

from meterstream.broker.translation.avro_plan import Type
from meterstream.broker.translation.mapping import FieldPath

_SIZES_BYTES = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_MOST_ITEMS = 10_000


def held_paths(given: Type, content: bytes, root: str) -> Iterator[FieldPath]:
    """The path of each value outside a list, as far as the record can be read."""
    with suppress(LookupError, ValueError, TypeError, OverflowError, RecursionError):
        yield from _walk(given, BytesIO(content), (root,), count())


def _walk(given: Type, body: BytesIO, path: FieldPath, items: Iterator[int]) -> Iterator[FieldPath]:
    if given.kind == "record":
        for field, part in zip(given.definition["fields"], given.parts, strict=True):
            yield from _walk(part, body, (*path, field["name"]), items)
    elif given.kind == "union":
        yield from _walk(given.parts[_long(body)], body, path, items)
    elif given.kind == "map":
        for _ in _each_item(body, items):
            name = body.read(_long(body)).decode()
            yield from _walk(given.parts[0], body, (*path, name), items)
    elif given.kind == "array":
        for _ in _each_item(body, items):
            list(_walk(given.parts[0], body, path, items))
    else:
        if given.kind == "fixed":
            body.read(given.definition["size"])
        elif given.kind in _SIZES_BYTES:
            body.read(_SIZES_BYTES[given.kind])
        elif given.kind in ("string", "bytes"):
            body.read(_long(body))
        else:
            _long(body)
        yield path


def _each_item(body: BytesIO, items: Iterator[int]) -> Iterator[None]:
    while length := _long(body):
        if length < 0:  # the block's size in bytes follows
            _long(body)
        for _ in range(abs(length)):
            # A null takes no bytes, so a damaged length of 2**60 would never run out of them.
            if next(items) > _MOST_ITEMS:
                raise ValueError("too many items")
            yield


def _long(body: BytesIO) -> int:
    zigzag = 0
    for shift in range(0, 70, 7):
        byte = body.read(1)[0]
        zigzag |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return (zigzag >> 1) ^ -(zigzag & 1)
