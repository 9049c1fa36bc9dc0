"""A compacted topic's newest row for each key, followed in memory."""

import polars as pl

_FEWEST_TO_MERGE = 50_000
_MOST_CHUNKS = 64


class Newest:
    """Rows have a `key` and may be `withdrawn`. A key keeps the `first` value that it ever had.

    One thread may change it while others read.
    """

    def __init__(self, blank: pl.DataFrame) -> None:
        self._parts = blank, blank  # one row for each key, and the records that came since

    def add(self, records: pl.DataFrame) -> bool:
        """Take records, in order. True once they are so many that `rows` should merge them."""
        merged, recent = self._parts
        recent = pl.concat([recent, records], rechunk=recent.n_chunks() > _MOST_CHUNKS)
        self._parts = merged, recent
        return len(recent) > max(_FEWEST_TO_MERGE, len(merged) // 8)

    def rows(self) -> pl.DataFrame:
        """All rows, the most recently written last. Only the changing thread may call this."""
        merged, recent = self._parts
        if len(recent):
            self.replace(_merge(merged, recent))
        return self._parts[0]

    def replace(self, rows: pl.DataFrame) -> None:
        self._parts = rows.rechunk() if rows.n_chunks() > _MOST_CHUNKS else rows, rows.clear()

    def where(self, wanted: pl.Expr) -> pl.DataFrame:
        """The rows that meet a condition on their key's columns."""
        merged, recent = self._parts
        found = merged.filter(wanted)
        keys = pl.concat([found["key"], recent.filter(wanted)["key"]])  # a tombstone has no more
        return _merge(found, recent.filter(pl.col("key").is_in(keys.implode())))


def _merge(merged: pl.DataFrame, recent: pl.DataFrame) -> pl.DataFrame:
    is_touched = merged["key"].is_in(recent["key"].implode())
    rows = pl.concat([merged.filter(is_touched), recent])
    is_newest = rows["key"].is_last_distinct()
    newest = rows.filter(is_newest & ~rows["withdrawn"])
    if "first" in rows.columns:
        older = rows.filter(~is_newest).select("key", older="first").drop_nulls()
        newest = newest.join(
            older.unique("key", keep="first"), on="key", how="left", maintain_order="left"
        )
        newest = newest.with_columns(first=pl.coalesce("older", "first")).drop("older")
    return pl.concat([merged.filter(~is_touched), newest])
