"""Where a partition's state stands in its source, and what that state must be continued with."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec

from meterstream.broker.fetched import Record
from meterstream.metering.core.records import RULES_VERSION
from meterstream.metering.errors import BadInputError, MeterstreamError
from meterstream.tables.table import Table

STATE_VERSION = 2

_KEY = b"#position"


class Stamp(NamedTuple):
    """Enough of a record to know it again."""

    offset: int
    timestamp_ms: int
    checksum: int

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(record.offset, record.timestamp, zlib.crc32(record.value or b""))


class _Versions(msgspec.Struct, kw_only=True):
    format_version: int = STATE_VERSION
    rules_version: int = RULES_VERSION


class Position(_Versions, kw_only=True):
    options: dict[str, str]  # the settings, the partition count and the source topic
    identities: dict[str, str]  # of the changelogs that belong together
    first_offset: int
    next_offset: int
    last: Stamp | None = None
    # A rebuild publishes nothing before this offset: those outputs are there already.
    replay_until: int = 0

    @classmethod
    def read(cls, table: Table) -> Self | None:
        if (stored := table.get(_KEY)) is None:
            return None
        versions = msgspec.json.decode(stored, type=_Versions)
        if versions != _Versions():
            raise MeterstreamError(
                f"this state has format {versions.format_version} and rules "
                f"{versions.rules_version}, and this meterstream has {STATE_VERSION} and "
                f"{RULES_VERSION}. Run the release that wrote it, or start a new --name."
            )
        return msgspec.json.decode(stored, type=cls)

    def write(self, table: Table) -> None:
        table.put(_KEY, msgspec.json.encode(self))


def require_same_options(stored: Mapping[str, str], given: Mapping[str, str]) -> None:
    if differing := [name for name in stored if stored[name] != given.get(name)]:
        pairs = ", ".join(f"{name} {stored[name]} (not {given.get(name)})" for name in differing)
        raise BadInputError(
            f"this topology was started with {pairs}. Give the same settings, or build the new "
            "ones under another --name, with --topic readings=… to read the same readings."
        )
