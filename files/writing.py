"""Result files: written whole or not at all, and read back."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO, Literal, get_args

import polars as pl

from meterstream.metering.errors import BadInputError
from meterstream.metering.results import as_text, from_text

OutFormat = Literal["csv", "parquet"]

_ROWS_AT_ONCE = 500_000
# Leading apostrophes count, so that removing one always restores the text.
_FORMULA = r"^'*[\t\r]|^['\s]*[=+@-]"
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def check_writable(folder: Path) -> None:
    """Fail now if `write_tables` could not write there. Leaves nothing behind."""
    with _refusing(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def write_tables(
    folder: Path,
    tables: Mapping[str, pl.DataFrame],
    out_format: OutFormat = "csv",
    documents: Mapping[str, str] = MappingProxyType({}),
) -> None:
    """Write `<name>.<format>` for each table, and each document under its own name.

    No file is replaced until all are written. The documents are replaced last.
    """
    contents = {f"{name}.{out_format}": rows for name, rows in tables.items()} | dict(documents)
    with _refusing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in contents if (folder / name).is_dir()]:
            raise BadInputError(f"cannot write {folder / taken[0]}: a folder has that name")
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
            for name, content in contents.items():
                with Path(scratch, name).open("wb") as file:
                    _write(file, content, out_format)
                    file.flush()
                    os.fsync(file.fileno())
            for name in contents:
                Path(scratch, name).replace(folder / name)


def read_table(
    folder: Path, name: str, schema: pl.Schema, optional: Collection[str] = ()
) -> pl.DataFrame:
    """A table that `write_tables` wrote, from the newer file if there is one in each format.

    CSV has one spelling for empty and unknown: it is read as "" for a register, otherwise null.
    The `optional` columns are null if the file lacks them, as one from an older release may.
    """
    paths = [path for kind in get_args(OutFormat) if (path := folder / f"{name}.{kind}").is_file()]
    if not paths:
        raise BadInputError(f"{folder} holds neither {name}.csv nor {name}.parquet")
    path = max(paths, key=lambda path: path.stat().st_mtime_ns)
    try:
        is_parquet = path.suffix == ".parquet"
        read = pl.read_parquet if is_parquet else partial(pl.read_csv, infer_schema=False)
        rows = read(path, glob=False)
        absent = [column for column in optional if column not in rows.columns]
        rows = rows.with_columns(pl.lit(None, pl.String).alias(column) for column in absent)
        if is_parquet:
            return rows.select(schema.names()).cast(schema)
        texts = [name for name, dtype in schema.items() if dtype == pl.String]
        return from_text(rows.with_columns(_unguarded(name) for name in texts), schema)
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise BadInputError(f"{path} cannot be read as a table of {name}: {cause}") from None


@contextmanager
def _refusing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"cannot write to {folder}: {error.strerror or error}") from None


def _write(file: BinaryIO, content: pl.DataFrame | str, out_format: OutFormat) -> None:
    if isinstance(content, str):
        file.write(content.encode(errors="backslashreplace"))
    elif out_format == "parquet":
        content.write_parquet(file)
    else:
        content.clear().write_csv(file)
        for rows in content.iter_slices(_ROWS_AT_ONCE):
            as_text(_guarded(rows)).write_csv(file, include_header=False)


def _is_formula(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)


def _guarded(rows: pl.DataFrame) -> pl.DataFrame:
    """Text that a spreadsheet would run gets an apostrophe, and empty text becomes null."""
    for name in rows.select(pl.col(pl.String, pl.Categorical, pl.Enum)).columns:
        text = pl.col(name).cast(pl.String)
        distinct = rows[name].unique().to_frame()
        if distinct.select((_is_formula(text) | (text == "")).any()).item():
            guarded = pl.when(_is_formula(text)).then("'" + text).when(text != "").then(text)
            rows = rows.with_columns(guarded.alias(name))
    return rows


def _unguarded(name: str) -> pl.Expr:
    text = pl.col(name).fill_null("") if name == "register" else pl.col(name)
    bare = text.str.strip_prefix("'")
    return pl.when(_is_formula(bare)).then(bare).otherwise(text).alias(name)
