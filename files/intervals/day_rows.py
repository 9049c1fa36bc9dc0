"""Tables with a row for each day and a column for each interval: `Date,00:00,00:30,...`."""

import re
import shlex
from dataclasses import replace

import numpy as np
import polars as pl

from meterstream.files.columns.heading_rows import has_time
from meterstream.files.columns.headings import Vocabulary
from meterstream.files.options import AMOUNT_KEYS, ReadOptions
from meterstream.files.sheets import LINE, Sheet, trimmed
from meterstream.metering.errors import BadInputError

_CLOCK = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::00)?(?: ?[-\u2013] ?[0-9:]{4,8})?")
_DAY_MINUTES = 24 * 60
_FEWEST = 12
_SAMPLE_ROWS = 200


def with_row_per_interval(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Unpivot such a table into the columns `usage`, `start` and `end`. Leave any other alone."""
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

    if _holds_indexes(sheet.cells.select(n for n in clocks if n in sheet.cells).head(_SAMPLE_ROWS)):
        raise BadInputError(
            f"{sheet.name} has a column for each time of day, as tables of usage have, but its "
            "values only climb, like an index. Give indexes one to a row, each with its time"
        )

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
    headings = _with_times(replace(sheet, headings=kept), options)
    return replace(sheet, headings=headings, cells=cells)


def _with_times(days: Sheet, options: ReadOptions) -> list[str]:
    """The headings and those of the three new columns, such that the day dates each interval."""
    headings, new = list(days.headings), {key: key for key in ("usage", "start", "end")}
    given = {key: name for key in ("at", "start", "end") if (name := options.columns.get(key))}
    for key in given or ("at", "start", "end"):
        named = {key: given[key]} if given else {}
        if not (found := Vocabulary([key], named, ()).layout(days).get(key)):
            continue
        if key == "at":
            return [*headings, *new.values()]
        if len(found) == 1:
            # `--column start=Day` must find each interval's own start, and not the day's.
            headings[found[0]], new[key] = "date", given.get(key, key)
            return [*headings, *new.values()]
    first = days.cells.head(_SAMPLE_ROWS).cast(pl.String).fill_null("")
    dated = (
        h
        for n, h in enumerate(headings)
        if h and has_time(first.get_column(str(n), default=pl.Series()).to_list())
    )
    option = shlex.quote(f"at={next(dated, 'HEADING').strip()[:80]}")
    raise BadInputError(
        f"{days.name} has a column for each time of day, but none is known to hold the date. "
        f"Name it with --column {option}"
    )


def _holds_indexes(days: pl.DataFrame) -> bool:
    """Whether most rows only rise, and go on from the row before or start far above their rise."""
    # The decimal mark is not known yet, so also try the digits alone: 5.000,5 and 5,000.5 are
    # alike.
    digits = pl.all().str.replace_all(r"[^0-9-]", "").cast(pl.Float64, strict=False)
    plain = pl.all().str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
    for numbers in (days.select(plain), days.select(digits)):
        values = numbers.drop_nulls().to_numpy()
        if len(moving := values[np.ptp(values, axis=1) > 0] if values.size else values):
            climbs = (np.diff(moving) >= 0).all(axis=1)
            first, last = moving[:, 0], moving[:, -1]
            goes_on = np.append(first[1:] >= last[:-1], len(moving) > 1 and first[-1] >= last[-2])
            return bool((climbs & (goes_on | (first > 3 * (last - first)))).mean() > 0.5)
    return False
