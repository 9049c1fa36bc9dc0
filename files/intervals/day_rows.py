"""Tables with a row for each day and a column for each interval: `Date,00:00,00:30,...`."""

import re
from dataclasses import replace

import polars as pl

from meterstream.files.options import AMOUNT_KEYS, ReadOptions
from meterstream.files.sheets import LINE, Sheet, trimmed

_CLOCK = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::00)?(?: ?[-\u2013] ?[0-9:]{4,8})?")
_DAY_MINUTES = 24 * 60
_FEWEST = 12


def with_row_per_interval(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Such a table with the columns `usage`, `start` and `end`. Any other stays as it is."""
    clocks = {
        str(position): int(found[1]) * 60 + int(found[2])
        for position, heading in enumerate(sheet.headings)
        if (found := _CLOCK.fullmatch(heading.strip()))
    }
    is_named = any(map(options.columns.get, AMOUNT_KEYS))
    if is_named or len(clocks) < _FEWEST or _DAY_MINUTES % len(clocks):
        return sheet
    step = _DAY_MINUTES // len(clocks)
    starts = range(0, _DAY_MINUTES, step)
    stated = [minute % _DAY_MINUTES for minute in clocks.values()]
    if stated not in ([*starts], [*starts[1:], 0]):  # each heading is a start, or each an end
        return sheet

    def clock(later: int) -> pl.Expr:
        texts = ("{:02}:{:02}".format(*divmod(minute + later, 60)) for minute in starts)
        return pl.col("variable").replace_strict(dict(zip(clocks, texts, strict=True)))

    others = [name for name in sheet.cells.columns if name not in clocks]
    usage, start, end = (str(len(sheet.headings) + n) for n in range(3))
    cells = (
        sheet.cells.unpivot([n for n in clocks if n in sheet.cells], index=others, value_name=usage)
        .filter(trimmed(pl.col(usage)).is_not_null())
        .select(*others, usage, clock(0).alias(start), clock(step).alias(end))
        .sort(LINE, maintain_order=True)
    )
    # The day's total often has a column too, and would be a second usage.
    kept = [
        "" if str(position) in clocks or re.match("(?i)usage|consumption", name.strip()) else name
        for position, name in enumerate(sheet.headings)
    ]
    return replace(sheet, headings=[*kept, "usage", "start", "end"], cells=cells)
