"""What a topology says of itself: its partitions, its records' fates and their lateness."""

from collections import Counter
from collections.abc import Mapping

from meterstream.broker.progress import Progress
from meterstream.metering.calendar import BEGINNING_MS
from meterstream.metering.lateness import bin_edges, summed
from meterstream.metering.settings import Settings
from meterstream.report.timelines import View


def fates_view(progress: Progress) -> View:
    fates: Counter[str] = Counter()
    for status in progress.statuses.values():
        fates.update(status.counts.fates())
    return dict(fates)


def lateness_view(progress: Progress) -> View | None:
    grace = Settings.from_options(progress.options).grace
    counts = summed(*(status.counts.lateness for status in progress.statuses.values()))
    edges = bin_edges(grace)
    view = {"edges": [*map(str, edges)], "counts": counts, "grace_bin": edges.index(grace)}
    return view if counts else None


def partitions_view(
    progress: Progress, owners: Mapping[int, str], lags: Mapping[int, int]
) -> list[View]:
    calendar = Settings.from_options(progress.options).calendar
    rows: list[View] = []
    for partition in range(progress.partitions):
        row = {"partition": partition, "owner": owners.get(partition), "lag": lags.get(partition)}
        if status := progress.statuses.get(partition):
            row["records"] = status.counts.records
            for name, at_ms in (("clock", status.watermark_ms), ("closed", status.closed_ms)):
                row[name] = None if at_ms == BEGINNING_MS else calendar.local(at_ms).isoformat()
        rows.append(row)
    return rows
