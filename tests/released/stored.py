"""Where the fixtures are, and the format in which a topology's topics are kept."""

import lzma
import tarfile
from pathlib import Path

import msgspec

FOLDER = Path(__file__).with_name("v0.1")
NAME = "released"  # of the topology when it was made
SCHEMA = "released_schema"
# It shares an archive with the RocksDB stores: they repeat the changelogs, and so cost little.
TOPICS_FILE = "topics.msgpack"


class Record(msgspec.Struct, frozen=True, array_like=True):
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Partition(msgspec.Struct):
    records: list[Record]  # the committed ones
    end_offset: int
    group_offset: int | None


class Topic(msgspec.Struct):
    settings: dict[str, str]
    partitions: list[Partition]


def read_topics():
    """Each `Topic` by what follows the topology's name, such as `windows-changelog`."""
    with tarfile.open(FOLDER / "topology.tar.xz") as archive:
        content = archive.extractfile(TOPICS_FILE).read()
    return msgspec.msgpack.decode(content, type=dict[str, Topic])


def unpack(name, folder, leaving_out=None):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        members = [member for member in archive if member.name != leaving_out]
        archive.extractall(folder, members, filter="data")
    return folder


def pack(name, folder):
    def without_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    path = FOLDER / f"{name}.tar.xz"
    with tarfile.open(path, "w:xz", preset=6 | lzma.PRESET_EXTREME) as archive:
        for entry in sorted(folder.iterdir()):
            archive.add(entry, entry.name, filter=without_owner)
