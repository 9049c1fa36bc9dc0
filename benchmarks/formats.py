"""`batch` on the same hourly figures in each format, in CPU seconds against plain CSV."""

import io
import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import click
import openpyxl
import polars as pl

from benchmarks.rig import PROGRAM

_FIRST_S = 1_740_837_600  # a midnight in UTC+10, where a NEM12 day starts
_HOURS = 240
_WORKSHEET_ROWS = 1_000_000
_ESPI = 'xmlns="http://naesb.org/espi"'

Writer = Callable[[pl.DataFrame, Path], object]


def _figures(size: int) -> pl.DataFrame:
    """Each meter's hours in turn."""
    row = pl.int_range(size // 24 * 24)

    def text(at_s: pl.Expr) -> pl.Expr:
        return pl.from_epoch(at_s).dt.to_string("%Y-%m-%dT%H:%M:%SZ")

    start_s, wh = pl.col("start_s"), pl.col("wh")
    return pl.select(
        meter=(row // _HOURS + 4_000_000_000).cast(pl.String),
        start_s=_FIRST_S + row % _HOURS * 3600,
        wh=(row.hash() % 900 + 100).cast(pl.Int64),
    ).with_columns(
        start=text(start_s),
        at=text(start_s + 3600),
        index=wh.cum_sum().over("meter") / 1000,
        usage=wh / 1000,
        unit=pl.lit("kWh"),
    )


def _plain(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("meter", "at", "index", "unit")


def _lines(lines: pl.DataFrame, path: Path, above: str = "", below: str = "") -> None:
    with path.open("wb") as file:
        file.write(above.encode())
        lines.write_csv(file, include_header=False, quote_style="never")
        file.write(below.encode())


def _nested(rows: pl.DataFrame, path: Path) -> None:
    meters = rows.group_by("meter", "unit").agg(readings=pl.struct("at", "index"))
    path.write_text(f'{{"meters": {meters.write_json()}}}')


def _workbook(rows: pl.DataFrame, path: Path) -> None:
    """openpyxl writes the headings. It would take minutes over the rows."""
    book, parts = openpyxl.Workbook(write_only=True), list(rows.iter_slices(_WORKSHEET_ROWS))
    for _ in parts:
        book.create_sheet().append(_plain(rows).columns)
    book.save(headings := io.BytesIO())
    text = '<c t="inlineStr"><is><t>{}</t></is></c>'
    row = pl.format(f"<row>{text}{text}<c><v>{{}}</v></c>{text}</row>", *_plain(rows).columns)
    with ZipFile(headings) as empty, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as full:
        for name in empty.namelist():
            content = empty.read(name).decode()
            if name.startswith("xl/worksheets/"):
                cells = parts.pop().select(row.str.join()).item()
                content = content.replace("</sheetData>", f"{cells}</sheetData>")
            full.writestr(name, content)


def _nem12(rows: pl.DataFrame, path: Path) -> None:
    date = pl.from_epoch(pl.col("start_s") + 36_000).dt.to_string("%Y%m%d")
    hours = pl.col("usage").cast(pl.String).str.join(",")
    days = rows.group_by("meter", date=date, maintain_order=True).agg(hours=hours)
    channel = pl.format("200,{},E1,1,E1,N1,1,kWh,60,\n", "meter")
    above = pl.when(pl.col("meter").is_first_distinct()).then(channel).otherwise(pl.lit(""))
    lines = days.select(pl.format("{}300,{},{},A,,,20250401000000,", above, "date", "hours"))
    _lines(lines, path, "100,NEM12,202504010000,A,B\n", "900\n")


def _green_button(rows: pl.DataFrame, path: Path) -> None:
    def entry(kind: str, link: pl.Expr, body: pl.Expr) -> pl.Expr:
        shape = f'<entry><link rel="self" href="{{}}"/><content><{kind} {_ESPI}>{{}}</{kind}>'
        return pl.format(f"{shape}</content></entry>", link, body)

    reading = pl.format(
        "<IntervalReading><timePeriod><duration>3600</duration><start>{}</start></timePeriod>"
        "<value>{}</value></IntervalReading>",
        *("start_s", "wh"),
    )
    point = pl.format("UsagePoint/{}", "meter")
    lines = rows.group_by("meter").agg(body=reading.str.join("\n"))
    lines = lines.select(
        entry("UsagePoint", point, pl.lit(""))
        + entry("IntervalBlock", point + "/IntervalBlock/1", pl.col("body"))
    )
    kind = pl.select(entry("ReadingType", pl.lit("ReadingType/1"), pl.lit("<uom>72</uom>"))).item()
    _lines(lines, path, f'<feed xmlns="http://www.w3.org/2005/Atom">{kind}', "</feed>")


def _wmbusmeters(rows: pl.DataFrame, path: Path) -> None:
    rows.select(
        media=pl.lit("electricity"), id="meter", total_kwh="index", target_kwh=1, timestamp="at"
    ).write_ndjson(path)


def _rtlamr(rows: pl.DataFrame, path: Path) -> None:
    count = (pl.col("index") * 1000).round().cast(pl.Int64)
    message = pl.struct(ID=pl.col("meter").cast(pl.Int64), Type=7, Consumption=count)
    rows.select(Time="at", Type=pl.lit("SCM"), Message=message).write_ndjson(path)


def _rtlamr_csv(rows: pl.DataFrame, path: Path) -> None:
    count = (pl.col("index") * 1000).round().cast(pl.Int64)
    _lines(rows.select(pl.format("{},0,0,{},7,0x0,0x0,{},0x1", "at", "meter", count)), path)


_FORMATS: dict[str, Writer] = {
    "csv": lambda rows, path: _plain(rows).write_csv(path),
    "csv-intervals": lambda rows, path: rows.select(
        "meter", "start", "usage", "unit", end="at"
    ).write_csv(path),
    "csv-ends-only": lambda rows, path: rows.select("meter", "usage", "unit", end="at").write_csv(
        path
    ),
    "parquet": lambda rows, path: _plain(rows).write_parquet(path),
    "jsonl": lambda rows, path: _plain(rows).write_ndjson(path),
    "json-nested": _nested,
    "nem12": _nem12,
    "green-button": _green_button,
    "wmbusmeters": _wmbusmeters,
    "rtlamr": _rtlamr,
    "rtlamr-csv": _rtlamr_csv,
    "xlsx": _workbook,
}


def _cpu_s(path: Path) -> float:
    out = path.with_name("out")
    command = f"{PROGRAM} batch {path} --out {out} --unit Wh"
    process = subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status or len(pl.read_csv(out / "rejected.csv")):
        raise RuntimeError(f"{command} failed, or rejected rows")
    return usage.ru_utime + usage.ru_stime


@click.command(help=__doc__)
@click.argument("formats", nargs=-1, type=click.Choice(list(_FORMATS)))
@click.option("--rows", "sizes", multiple=True, default=(1_000, 5_000_000))
def main(formats: tuple[str, ...], sizes: tuple[int, ...]) -> None:
    for size in sizes:
        rows, cpu_s = _figures(size), {}
        click.echo(f"{len(rows):,} rows")
        for name in dict.fromkeys(("csv", *(formats or _FORMATS))):
            with TemporaryDirectory() as folder:
                _FORMATS[name](rows, path := Path(folder, name))
                cpu_s[name] = _cpu_s(path)
            ratio = cpu_s[name] / cpu_s["csv"]
            click.echo(f"  {name:<15}{cpu_s[name]:>7.2f} s {ratio:>6.2f}x")


if __name__ == "__main__":
    main()
