"""Samples a user's topic, and tries a mapping on the sample."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import msgspec
import polars as pl

from meterstream.broker.connection import Connection
from meterstream.broker.fetched import Record
from meterstream.broker.reader import open_log
from meterstream.broker.records.decoding import decode
from meterstream.broker.records.input import PARSE_FAILURES
from meterstream.broker.records.other_records import place_prefix
from meterstream.broker.translation.avro_maps import held_paths
from meterstream.broker.translation.avro_plan import UnusableSchemaError, leaves, parsed
from meterstream.broker.translation.mapping import KEY, TIMESTAMP, VALUE, FieldMapping, FieldPath
from meterstream.broker.translation.registry import (
    FRAME_BYTES,
    Registry,
    RegistryUnavailableError,
    Schema,
)
from meterstream.broker.translation.registry_client import RegistryClient
from meterstream.broker.translation.regrouping import as_fetched
from meterstream.broker.translation.state import source_extents
from meterstream.broker.translation.translator import Translator, found_at
from meterstream.broker.wire.members import Kind
from meterstream.metering.calendar import Calendar
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import origin_text

_RECORDS = 4000
_LEAST_AT_AN_END = 20
_MOST_PATHS = 300
_DEEPEST = 8


@dataclass(frozen=True)
class Trial:
    """What a mapping made of a sample."""

    readings: pl.DataFrame  # LOGGED_READINGS
    rejected: pl.DataFrame  # LOGGED_REJECTED

    @property
    def usable(self) -> int:
        """How many records gave a reading."""
        return int(self.readings.select(origin_text().n_unique()).item())

    def faults(self) -> pl.DataFrame:
        """Each `reason` and `detail`, commonest first, with its `records` and an example."""
        faults = self.rejected.group_by("reason", "detail", maintain_order=True)
        counted = faults.agg(pl.first("origin", "at", "index"), records=pl.len())
        return counted.sort("records", descending=True, maintain_order=True)


@dataclass(frozen=True)
class Sample:
    """The oldest and the newest records of each partition."""

    topic: str
    offsets: int  # how many the whole topic holds
    partitions: dict[int, list[Record]]
    schemas: dict[int, Schema | None]

    @cached_property
    def records(self) -> list[Record]:
        return [record for records in self.partitions.values() for record in records]

    @cached_property
    def fields(self) -> dict[FieldPath, dict[int, tuple[Kind, str]]]:
        """Each path's value in the records that have one, by their places in `records`."""
        paths = [*islice(dict.fromkeys(self._paths()), _MOST_PATHS), (TIMESTAMP,)]
        fields = self.values_at(paths)
        # Keys are read separately, since a binary key would hide its record's other fields.
        keys = [(KEY,), *self._avro_paths(KEY, {schema_id(r.key) for r in self.records})]
        return fields | self.values_at(keys)

    def values_at(self, paths: list[FieldPath]) -> dict[FieldPath, dict[int, tuple[Kind, str]]]:
        found = list(enumerate(found_at(paths, self.records, self.schemas)))
        values = {path: {n: each[path] for n, each in found if path in each} for path in paths}
        return {path: some for path, some in values.items() if some}

    def encodings(self) -> Counter[str]:
        return Counter(map(self._encoding, self.records))

    def tried(self, mapping: FieldMapping, calendar: Calendar) -> Trial:
        """Run the sample through the same translator and decoder as a worker uses."""
        translator = Translator(mapping, self.topic, 1)
        parts = []
        for partition, records in self.partitions.items():
            for known, schema in self.schemas.items():
                translator.learn(known, schema)
            parts.append(translator.translate(records, partition))
        decoded = decode(as_fetched(parts), 0, calendar)
        return Trial(decoded.readings, decoded.dead_letters)

    def _encoding(self, record: Record) -> str:
        if record.value is None:
            return "no value"
        if (named := schema_id(record.value)) is None:
            return "JSON" if isinstance(_json(record.value), dict) else "neither JSON nor Avro"
        if named not in self.schemas:
            return "Confluent's wire format"
        schema = self.schemas[named]
        return f"{schema.kind} schema {named}" if schema else "a schema that the registry lacks"

    def _paths(self) -> Iterator[FieldPath]:
        named = [schema_id(record.value) for record in self.records]
        yield from self._avro_paths(VALUE, set(named))
        yield from self._map_paths()
        for record, each in zip(self.records, named, strict=True):
            value = (record.value or b"")[0 if each is None else FRAME_BYTES :]
            yield from _json_paths(_json(value), (VALUE,))

    def _avro_paths(self, root: str, named: set[int | None]) -> Iterator[FieldPath]:
        for each, schema in sorted(self.schemas.items(), reverse=True):
            if each in named and schema and schema.kind == "AVRO":
                with suppress(UnusableSchemaError):
                    yield from islice(leaves(parsed(schema), (root,)), _MOST_PATHS)

    def _map_paths(self) -> Iterator[FieldPath]:
        for each, schema in self.schemas.items():
            if schema and schema.kind == "AVRO" and '"map"' in schema.text + str(schema.referred):
                with suppress(UnusableSchemaError):
                    given = parsed(schema)
                    for value in (r.value or b"" for r in self.records):
                        if schema_id(value) == each:
                            paths = held_paths(given, value[FRAME_BYTES:], VALUE)
                            yield from (p for p in paths if all(n and n == n.strip() for n in p))


def schema_id(content: bytes | None) -> int | None:
    """The schema id of a key or value in Confluent's wire format, or else None."""
    is_framed = content and len(content) >= FRAME_BYTES and content[0] == 0
    return int.from_bytes(content[1:FRAME_BYTES]) if content and is_framed else None


async def take_sample(
    connection: Connection, topic: str, registry: Registry | None, needs_keys: bool = False
) -> Sample:
    """Read both ends of each partition, and fetch the schemas that the records use.

    Unless `needs_keys`, the keys' schemas may be unavailable: a binary key can look like a schema
    id.
    """
    async with open_log(connection) as log:
        extents = await source_extents(connection, log, topic)
        count = max(_LEAST_AT_AN_END, _RECORDS // (2 * len(extents) or 1))
        partitions: dict[int, list[Record]] = {source.partition: [] for source in sorted(extents)}
        oldest = {source: extent[:count] for source, extent in extents.items()}
        newest = {source: extent[count:][-count:] for source, extent in extents.items()}
        for ranges in (oldest, newest):
            async for source, records in log.read(ranges):
                partitions[source.partition] += records
    sample = Sample(topic, sum(map(len, extents.values())), partitions, {})
    if registry:
        of_values = {n for r in sample.records if (n := schema_id(r.value)) is not None}
        of_keys = {n for r in sample.records if (n := schema_id(r.key)) is not None} - of_values
        sample.schemas.update(await RegistryClient(registry).schemas(sorted(of_values)))
        with suppress(*([] if needs_keys else [RegistryUnavailableError])):
            sample.schemas.update(dict.fromkeys(of_keys))
            sample.schemas.update(await RegistryClient(registry).schemas(sorted(of_keys)))
    return sample


async def refuse_foreign_topic(connection: Connection, topic: str, fewest: int) -> None:
    """Refuse to write into what seems to be another system's topic.

    That is a topic whose sample has at least `fewest` records, none of them in meterstream's
    format.
    """
    sample, foreign = await take_sample(connection, topic, None), 0
    for partition, records in sample.partitions.items():
        # What `publish` sends has an origin of its own, even if it cannot be used.
        origins = decode(records, partition, Calendar()).dead_letters["origin"]
        foreign += int(origins.str.starts_with(place_prefix(partition)).sum())
    if foreign == len(sample.records) >= fewest:
        raise BadInputError(
            f"none of the {foreign:,} sampled records of {topic} is a reading as it stands. "
            "Nothing was changed. If it is another system's topic, first start a worker with a "
            "mapping, which only reads it. To find one, run: meterstream inspect "
            f"--broker {connection.address} --topic readings={topic}"
        )


def _json(value: bytes) -> object:
    with suppress(*PARSE_FAILURES):
        return msgspec.json.decode(value)
    return None


def _json_paths(value: object, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(value, dict) and len(path) <= _DEEPEST:
        for name, member in value.items():
            if name and name == name.strip():
                yield from _json_paths(member, (*path, name))
    elif len(path) > 1:
        yield path
