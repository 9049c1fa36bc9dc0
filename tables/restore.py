"""Brings a store up to date with its changelog, which is the truth."""

import logging
import time
from collections.abc import Callable

from aiokafka import TopicPartition

from meterstream.broker.log import Log
from meterstream.metering.errors import MeterstreamError
from meterstream.tables.table import IDENTITY_KEY, Sync, Table

logger = logging.getLogger(__name__)


async def restore(
    table: Table,
    changelog: TopicPartition,
    end: int,
    log: Log,
    tombstone_life_s: float,
    on_progress: Callable[[int], None],
) -> bool:
    """Return whether the changelog holds any state. If not, the store is left as it is.

    Call it only after fencing the previous worker, or the changelog could still grow.
    """
    began_s = time.time()
    extent = range((await log.extent(changelog)).start, end)
    first = await log.first(changelog, extent)
    if first is None and extent.start == 0:
        return False
    if first is None or first.key != IDENTITY_KEY:
        raise MeterstreamError(
            f"the start of {changelog.topic} has been deleted, so its state is incomplete. "
            "Delete that topic and start the worker with --rebuild."
        )
    sync = table.sync
    if sync and (doubt := _doubt(table, sync, first.value, extent, began_s - tombstone_life_s / 2)):
        logger.info("discarding the local copy of %s-%d: %s", *changelog, doubt)
        table.wipe()
        sync = None
    # A restore that is cut short must not make an old store look recently synced.
    start, synced_s = sync or (extent.start, began_s)
    async for _, records in log.read({changelog: range(start, extent.stop)}):
        changes = ((record.key or b"", record.value) for record in records)
        table.apply(changes, Sync(records[-1].offset + 1, synced_s))
        on_progress(records[-1].offset + 1)
    table.apply((), Sync(extent.stop, began_s))
    return True


def _doubt(
    table: Table, sync: Sync, identity: bytes | None, extent: range, stale_s: float
) -> str | None:
    if table.get(IDENTITY_KEY) != identity:
        return "it was built from another changelog"
    if sync.next_offset > extent.stop:
        return "it is ahead of the changelog"
    if sync.at_s < stale_s:
        return "it has been away so long that deletions may have been compacted away"
    return None
