"""Tell a source's format from its content, and cut it into sheets."""

import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import msgspec

from meterstream.files.delimited import DelimitedTable
from meterstream.files.headings import Vocabulary
from meterstream.files.json_lines import JsonTable, starts_array, starts_json
from meterstream.files.options import Format, ReadOptions
from meterstream.files.parquet import parquet_sheets
from meterstream.files.sheets import Sheet
from meterstream.files.sources import GZIP_MAGIC, Block, Source
from meterstream.metering.errors import BadInputError

_MAGIC: dict[bytes, Format] = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_ITEMS_AT_ONCE = 100_000


def sheets_of(source: Source, vocabulary: Vocabulary, options: ReadOptions) -> Iterator[Sheet]:
    """At least one sheet, or a refusal."""
    with source.opened() as file:
        start = file.read(64)
        file.seek(0)
        kind = options.format or _MAGIC.get(start[:4])
        if start.startswith(_OLD_WORKBOOK):
            raise BadInputError(
                f"{source.name} is an xls or a password-protected workbook; save it as xlsx or CSV"
            )
        if kind == "parquet":
            yield from parquet_sheets(source.name, file, vocabulary)
        elif kind == "xlsx":
            from meterstream.files.workbooks import workbook_sheets  # slow to import

            yield from workbook_sheets(source.name, file, vocabulary, options.sheets)
        else:
            yield from _text_sheets(source, start, vocabulary, options)


def is_line_by_line(start: bytes, options: ReadOptions) -> bool:
    """Whether input that starts so can be read before it ends."""
    binary = (*_MAGIC, _OLD_WORKBOOK, GZIP_MAGIC, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    whole = start.startswith(binary) or b"\0" in start[:2] or options.format in _MAGIC.values()
    return not (whole or starts_array(start[:64].decode("utf-8-sig", "ignore")))


def text_table(
    name: str, start: str, vocabulary: Vocabulary, options: ReadOptions, encoding: str
) -> DelimitedTable | JsonTable:
    if options.format != "csv" and (options.format or starts_json(start)):
        return JsonTable(name, vocabulary, options)
    return DelimitedTable.sniffed(name, start, vocabulary, encoding)


def _text_sheets(
    source: Source, start: bytes, vocabulary: Vocabulary, options: ReadOptions
) -> Iterator[Sheet]:
    encoding = options.encoding or source.detected_encoding()
    if options.format != "csv" and starts_array(start.decode(encoding, "ignore").lstrip("\ufeff")):
        yield from map(JsonTable(source.name, vocabulary, options).sheet, _items(source, encoding))
        return
    blocks = source.blocks(encoding)
    first = next(blocks, Block(1, ""))
    if not first.text.strip():
        raise BadInputError(f"{source.name} is empty")
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", first.text[:1000])) > 10:
        raise BadInputError(f"{source.name} is neither text, nor Parquet, nor an xlsx workbook")
    table = text_table(source.name, first.text, vocabulary, options, encoding)
    yield from _one_ahead(map(table.sheet, chain([first], blocks)))


def _one_ahead(sheets: Iterator[Sheet]) -> Iterator[Sheet]:
    """Cut the next sheet while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, sheets, None)
        while sheet := coming.result():
            coming = thread.submit(next, sheets, None)
            yield sheet


def _items(source: Source, encoding: str) -> Iterator[Block]:
    """The items of one JSON array, as if each stood on a line of its own."""
    with source.opened() as file:
        try:
            text = re.sub(r"[\r\n]", " ", file.read().decode(encoding).lstrip("\ufeff"))
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInputError(f"{source.name} cannot be read as a JSON array: {error}") from None
    for start in range(0, len(items) or 1, _ITEMS_AT_ONCE):
        yield Block(start + 1, b"\n".join(items[start : start + _ITEMS_AT_ONCE]).decode())
