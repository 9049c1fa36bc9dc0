"""xlsx: every visible worksheet that has the right headings."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Any, BinaryIO

import openpyxl
from openpyxl.styles.numbers import is_datetime

from meterstream.files import limits
from meterstream.files.headings import Vocabulary, heading_row
from meterstream.files.sheets import Sheet, cells_of, typed_number_text
from meterstream.metering.errors import BadInputError


def workbook_sheets(
    name: str, file: BinaryIO, vocabulary: Vocabulary, chosen: Sequence[str]
) -> list[Sheet]:
    """If none has the headings, the likeliest, so that the refusal can list what it has."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            sheets = {
                page.title: _sheet(name, page, vocabulary) for page in _pages(name, file, chosen)
            }
    except BadInputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise BadInputError(
            f"{name} cannot be read as an xlsx workbook ({error}); save it as xlsx or CSV"
        ) from None
    if not any(sheet.headings for sheet in sheets.values()):
        raise BadInputError(f"{name} is empty")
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
    layouts = [vocabulary.layout(sheet) for sheet in suited.values()]
    nameless = [keys for keys in layouts if "meter" not in keys and len(keys.get("index", ())) == 1]
    if len(nameless) > 1 and not chosen:
        raise BadInputError(
            f"the worksheets {', '.join(map(repr, suited))} of {name} have no meter column and may "
            "be of different meters; name those of one meter with --sheet"
        )
    return list(suited.values())


def _pages(name: str, file: BinaryIO, chosen: Sequence[str]) -> list[Any]:
    if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > limits.WORKBOOK_BYTES:
        raise BadInputError(f"{name} unpacks to more than {limits.WORKBOOK_BYTES:,} bytes")
    pages = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    titles = [page.title for page in pages]
    if unknown := [title for title in chosen if title not in titles]:
        raise BadInputError(
            f"{name} has no worksheet {unknown[0]!r}, only {', '.join(map(repr, titles))}"
        )
    return [p for p in pages if (p.title in chosen if chosen else p.sheet_state == "visible")]


def _sheet(name: str, page: Any, vocabulary: Vocabulary) -> Sheet:
    page.reset_dimensions()  # some programs state too few rows
    top = [[_text(cell) for cell in row] for row in islice(page.iter_rows(), limits.HEADING_ROWS)]
    place = heading_row(top or [[]], vocabulary)
    headings = top[place] if top else []
    numbers = []
    columns: dict[int, list[str | None]] = {
        position: [] for position, heading in enumerate(headings) if heading
    }
    for number, row in _filled_rows(name, page, place + 2, len(headings)):
        numbers.append(number)
        for position, cells in columns.items():
            cells.append(_text(row[position]))
    traits = {"format": "xlsx", "headings on line": str(place + 1)}
    return Sheet(f"{name}[{page.title}]", headings, cells_of(numbers, columns), (), traits)


def _filled_rows(name: str, page: Any, first: int, width: int) -> Iterator[tuple[int, Any]]:
    for number, row in enumerate(page.iter_rows(min_row=first, max_col=width or 1), first):
        if number > limits.WORKSHEET_ROWS:
            raise BadInputError(f"{name} has more than {limits.WORKSHEET_ROWS:,} rows")
        if any(cell.value is not None for cell in row):
            yield number, row


def _text(cell: Any) -> str:
    """The stored value, with the leading zeros or the bare date that its format shows."""
    value = cell.value
    if isinstance(value, datetime):
        bare = value.time() == time(0) and is_datetime(cell.number_format.lower()) == "date"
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
