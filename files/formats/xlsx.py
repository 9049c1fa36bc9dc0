"""xlsx: every visible worksheet that has the right headings."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Any, BinaryIO

from meterstream.files import limits
from meterstream.files.archives import ZIP_MAGIC, check_unpacked_size
from meterstream.files.formats.content import Content
from meterstream.files.heading_rows import find_headings
from meterstream.files.options import AMOUNT_KEYS, INTERVAL_KEYS
from meterstream.files.sheets import Sheet, cells_of, typed_number_text
from meterstream.metering.errors import BadInputError

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


def recognises(content: Content) -> bool:
    return content.start.startswith((ZIP_MAGIC, _OLD_WORKBOOK))


def sheets(content: Content) -> Iterator[Sheet]:
    if content.start.startswith(_OLD_WORKBOOK):
        raise BadInputError(
            f"{content.name} is an xls or a password-protected workbook; save it as xlsx or CSV"
        )
    with content.source.opened() as file:
        return iter(_worksheets(content, file))


def _worksheets(content: Content, file: BinaryIO) -> list[Sheet]:
    """If none has the headings, the likeliest, so that the refusal can list what it has."""
    name, vocabulary, chosen = content.name, content.vocabulary, content.options.sheets
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            sheets = {page.title: _sheet(content, page) for page in _pages(name, file, chosen)}
    except BadInputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise BadInputError(
            f"{name} cannot be read as an xlsx workbook ({error}); save it as xlsx or CSV"
        ) from None
    if not any(sheet.headings for sheet in sheets.values()):
        raise BadInputError(f"{name} is empty")
    # Beside worksheets of indexes, one of usage is their summary, and would count them twice.
    of_indexes = vocabulary.without(*INTERVAL_KEYS)
    if any(of_indexes.suits(sheet.headings) for sheet in sheets.values()):
        vocabulary = of_indexes
    suited = {title: s for title, s in sheets.items() if chosen or vocabulary.suits(s.headings)}
    if not suited:
        return [max(sheets.values(), key=lambda s: (vocabulary.fit(s.headings), len(s.cells)))]
    for title, sheet in sheets.items():
        essential, known = vocabulary.fit(sheet.headings)
        if title not in suited and essential and known > 1 and len(sheet.cells):
            raise BadInputError(
                f"the worksheet {title!r} of {name} has only some of the headings of "
                f"{next(iter(suited))!r}; mend them, or name the worksheets to read with --sheet"
            )
    naming = vocabulary.without("at", "period", "start", "end")
    nameless = [
        keys
        for keys in (naming.layout(sheet) for sheet in suited.values() if len(suited) > 1)
        if "meter" not in keys and any(len(keys.get(key, ())) == 1 for key in AMOUNT_KEYS)
    ]
    if len(nameless) > 1 and not chosen:
        raise BadInputError(
            f"the worksheets {', '.join(map(repr, suited))} of {name} have no meter column and may "
            "be of different meters; name those of one meter with --sheet"
        )
    return list(suited.values())


def _pages(name: str, file: BinaryIO, chosen: Sequence[str]) -> list[Any]:
    import openpyxl  # slow to import

    check_unpacked_size(name, zipfile.ZipFile(file))
    pages = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    titles = [page.title for page in pages]
    if unknown := [title for title in chosen if title not in titles]:
        raise BadInputError(
            f"{name} has no worksheet {unknown[0]!r}, only {', '.join(map(repr, titles))}"
        )
    return [p for p in pages if (p.title in chosen if chosen else p.sheet_state == "visible")]


def _sheet(content: Content, page: Any) -> Sheet:
    name = content.name
    page.reset_dimensions()  # some programs state too few rows
    top = [[_text(cell) for cell in row] for row in islice(page.iter_rows(), limits.HEADING_ROWS)]
    width = max(map(len, top), default=0)
    top = [row + [""] * (width - len(row)) for row in top] or [[]]
    headings, units, above = find_headings(top, content.vocabulary, content.options.no_headings)
    numbers = []
    columns: dict[int, list[str | None]] = {
        position: [] for position, heading in enumerate(headings) if heading
    }
    for number, row in _filled_rows(name, page, above + 1, len(headings)):
        numbers.append(number)
        for position, cells in columns.items():
            cells.append(_text(row[position]))
    traits = {"format": "xlsx", "headings on line": str(above or "none")}
    return Sheet(f"{name}[{page.title}]", headings, cells_of(numbers, columns), (), traits, units)


def _filled_rows(name: str, page: Any, first: int, width: int) -> Iterator[tuple[int, Any]]:
    for number, row in enumerate(page.iter_rows(min_row=first, max_col=width or 1), first):
        if number > limits.WORKSHEET_ROWS:
            raise BadInputError(f"{name} has more than {limits.WORKSHEET_ROWS:,} rows")
        if any(cell.value is not None for cell in row):
            yield number, row


def _codes(number_format: str) -> str:
    """Without its literal text, its locale and its colours."""
    return re.sub(r'"[^"]*"|\[[^]]*\]|\\.', "", number_format.lower())


def _text(cell: Any) -> str:
    """The stored value, with the leading zeros or the bare date that its format shows."""
    value = cell.value
    if isinstance(value, datetime):
        bare = value.time() == time(0) and not re.search("[hs]", _codes(cell.number_format))
        # A date in a workbook is a fraction of days, which dragging a series leaves a little off.
        second = (value + timedelta(milliseconds=500)).replace(microsecond=0)
        return value.date().isoformat() if bare else second.isoformat()
    if isinstance(value, timedelta):  # a time of day, formatted [h]:mm
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, int | float) and not isinstance(value, bool):
        padded = re.fullmatch("0+", cell.number_format)
        return typed_number_text(repr(value)).zfill(len(padded[0]) if padded else 0)
    return "" if value is None else str(value)
