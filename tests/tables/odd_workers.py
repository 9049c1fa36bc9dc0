"""Workers with mishaps that no signal can cause. Run as a script, with a class's name."""

import asyncio
import logging
import sys
from pathlib import Path

from meterstream.agents.options import WorkerOptions
from meterstream.agents.process import run_worker
from meterstream.tables.claim import Claim

logger = logging.getLogger("meterstream.tests")


class LostAnswers(Claim):
    """The first commit of each claim lands, and seems to have timed out."""

    async def end_transaction(self):
        await super().end_transaction()
        logger.info("timing out", extra={"fields": {"event": "mishap"}})
        raise TimeoutError


class SlowRestore(Claim):
    """It lasts until the file `go` appears beside the worker's disk."""

    async def restore(self, log):
        logger.info("restoring", extra={"fields": {"event": "mishap"}})
        while not (WorkerOptions.from_environment().state.parent / "go").exists():
            await asyncio.sleep(0.1)
        await super().restore(log)


def program(claim):
    return [str(Path(__file__)), claim.__name__]


if __name__ == "__main__":
    run_worker(WorkerOptions.from_environment(), globals()[sys.argv[1]])
