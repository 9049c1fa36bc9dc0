"""meterstream's commands as a user gives them, and the database held against `batch`."""

import sys
from datetime import timedelta
from pathlib import Path

import polars as pl
from click.testing import CliRunner
from polars.testing import assert_frame_equal

from meterstream.cli.main import meterstream
from meterstream.metering.errors import MeterstreamError
from meterstream.warehouse.loading import FINDINGS
from tests.postgres import environment, read_back

PROGRAM = Path(sys.executable).with_name("meterstream")


def run(*arguments, env=None, status=0):
    """In this process, which saves the imports. Returns what the command said."""
    words = [str(argument) for argument in arguments]
    try:
        result = CliRunner(catch_exceptions=False).invoke(meterstream, words, env=env)
        ended, said = result.exit_code, result.output
    except MeterstreamError as error:
        ended, said = error.exit_status, str(error)
    assert ended == status, said
    return said


class Site:
    """A lake, a database, and the files that they have been fed."""

    def __init__(self, folder, database, *options):
        self.folder, self.database, self.options = folder, database, options
        self.env = environment(database) | {"METERSTREAM_LAKE": str(folder / "lake")}
        self.files = []

    def write(self, rows):
        """A new file of (meter, at, index, region)."""
        self.files.append(self.folder / f"readings{len(self.files)}.jsonl")
        texts = [(meter, at.isoformat(), index, region) for meter, at, index, region in rows]
        readings = pl.DataFrame(texts, ["meter", "at", "index", "region"], orient="row")
        readings.with_columns(unit=pl.lit("m3")).write_ndjson(self.files[-1])
        return self.files[-1]

    def build(self, rows, *options):
        run("lake", "ingest", self.write(rows), *self.options, *options, env=self.env)
        run("lake", "build", *self.options, env=self.env)

    def load(self, *options, status=0):
        return run("load", *options, env=self.env, status=status)

    def assert_equals_batch(self, *options, prefix=""):
        out = self.folder / "batch"
        run("batch", *self.files, *self.options, *options, "--out", out, "--out-format", "parquet")
        for table in ("consumption", "totals"):
            expected = pl.read_parquet(out / f"{table}.parquet").drop("projected", strict=False)
            assert len(expected)
            assert_frame_equal(read_back(self.database, prefix + table), expected)
        if (balance := out / "balance.parquet").exists() and not prefix:
            assert_frame_equal(read_back(self.database, "balance"), pl.read_parquet(balance))
        if "--from" not in options and "--to" not in options:
            for table in FINDINGS:
                expected = pl.read_parquet(out / f"{table}.parquet")
                assert_frame_equal(read_back(self.database, table), expected)


def counting(meter, start, hours, region="north"):
    """A meter that counts one an hour, read some hours after a start in UTC."""
    return [(meter, start + timedelta(hours=hour), 1000 + hour, region) for hour in hours]
