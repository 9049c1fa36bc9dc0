"""Readings from a live pipe, passed on as their lines arrive."""

import io
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from meterstream.files import limits
from meterstream.files.formats import is_line_by_line, text_table
from meterstream.files.intervals import refuse_interval_consumption
from meterstream.files.local_times import UNDECIDED, decided
from meterstream.files.options import ReadOptions
from meterstream.files.reading import inputs_of, read_tables
from meterstream.files.rows import Rows
from meterstream.files.sheets import Flaw, Sheet
from meterstream.files.sources import STDIN_NAME, Block, Source
from meterstream.files.tables import TableReader, readings_vocabulary
from meterstream.metering.calendar import DAY_MS, Calendar
from meterstream.metering.errors import BadInputError
from meterstream.metering.inputs import Inputs, Reason

_READ_BYTES = 1 << 20
_LONGEST_BYTES = 4 * limits.RECORD_CHARS  # in UTF-8


def stream_readings(
    pipe: io.BufferedIOBase,
    options: ReadOptions,
    calendar: Calendar,
    now_ms: Callable[[], int] = lambda: time.time_ns() // 1_000_000,
) -> Iterator[Inputs]:
    """Yield whatever whole lines have arrived on a binary pipe, then block until there are more.

    A bad line is set aside, even one past the limits. Missing columns, and a date or a number that
    the lines so far leave open, are refused. Input that is not plain lines is read to its end.
    """
    start = pipe.read1(_READ_BYTES)
    start += pipe.read(max(4 - len(start), 0))  # enough to tell a format by
    if not is_line_by_line(start, options):
        source = Source(STDIN_NAME, start + pipe.read())
        yield inputs_of(read_tables([source], options, calendar, now_ms()), calendar)
        return
    reader = TableReader(options, calendar)
    earlier = UNDECIDED.to_frame()  # a repeated hour's first pass tells its second apart
    for count, sheet in enumerate(_sheets(_arrivals(start, pipe, options), options)):
        reader.add(sheet)
        rows = Rows.joined(reader.take(now_ms()))
        readings = rows.readings
        if len(rows.undecided):
            recent = pl.col("at_ms") > rows.undecided["at_ms"][0] - DAY_MS
            earlier = pl.concat([earlier.filter(recent), rows.undecided])
            placed = decided(earlier, readings, calendar).tail(len(rows.undecided))
            readings = pl.concat([readings, placed])
        if count == 0:
            refuse_interval_consumption(readings, STDIN_NAME, options)
        if len(rows.set_aside) or len(readings):
            yield Inputs(readings=readings, set_aside=rows.set_aside)


def _sheets(arrivals: Iterator[tuple[Block, list[Flaw]]], options: ReadOptions) -> Iterator[Sheet]:
    vocabulary = readings_vocabulary(options)
    encoding = options.encoding or "utf-8"
    text = ""
    flaws: list[Flaw] = []
    for block, more in arrivals:  # titles and banners may come first
        text, flaws = text + block.text, flaws + more
        sheet = text_table(STDIN_NAME, text, vocabulary, options, encoding).sheet(Block(1, text))
        is_json = sheet.traits["format"] != "csv"
        if is_json or vocabulary.suits(sheet.headings) or text.count("\n") >= limits.HEADING_ROWS:
            break
    if not text.strip():
        if flaws:
            raise BadInputError(f"{STDIN_NAME}:{flaws[0].line}: {flaws[0].detail}")
        return
    table = text_table(STDIN_NAME, text, vocabulary, options, encoding)
    for block, more in chain([(Block(1, text), flaws)], arrivals):
        sheet = table.sheet(block)
        yield replace(sheet, flaws=[*more, *sheet.flaws])


def _arrivals(
    data: bytes, pipe: io.BufferedIOBase, options: ReadOptions
) -> Iterator[tuple[Block, list[Flaw]]]:
    """The lines of each read. One that is a flaw is left blank, so that the rest keep count."""
    encoding = options.encoding or "utf-8"
    number, partial = 1, b""
    while data or partial:
        *lines, partial = (partial + (data or b"\n")).split(b"\n")
        partial = partial[: _LONGEST_BYTES + 1]
        texts = [_text(line, number + place, encoding) for place, line in enumerate(lines)]
        if texts:
            block = "".join("\n" if isinstance(text, Flaw) else f"{text}\n" for text in texts)
            yield Block(number, block), [text for text in texts if isinstance(text, Flaw)]
        number += len(lines)
        data = data and pipe.read1(_READ_BYTES)


def _text(line: bytes, number: int, encoding: str) -> str | Flaw:
    shown = line[: limits.QUOTED_CHARS].decode(errors="replace")
    if len(line) > limits.RECORD_CHARS and len(line.decode(errors="replace")) > limits.RECORD_CHARS:
        detail = f"the line is longer than {limits.RECORD_CHARS:,} characters"
        return Flaw(number, Reason.TOO_LONG, detail, shown)
    try:
        return line.decode(encoding).replace("\r", "").removeprefix("\ufeff")
    except UnicodeError:
        detail = f"the line is not {encoding} text; name its encoding with --encoding"
        return Flaw(number, Reason.UNREADABLE, detail, shown)
