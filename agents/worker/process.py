"""A worker as a whole process. Run as a module, it takes its options from its parent."""

import asyncio
import logging
import os
import sys
from typing import NoReturn

from meterstream.agents.worker.lifecycle import OutOfGroupError, serve
from meterstream.agents.worker.logs import log_in_lines
from meterstream.agents.worker.open_files import raise_limit
from meterstream.agents.worker.options import WorkerOptions
from meterstream.broker.host.tuning import keep_freed_memory, tune_process
from meterstream.metering.errors import MeterstreamError
from meterstream.tables.ownership import PartitionOwnership

logger = logging.getLogger("meterstream.agents.worker.process")


def run_worker(
    options: WorkerOptions, ownership: type[PartitionOwnership] = PartitionOwnership
) -> NoReturn:
    log_in_lines()
    raise_limit()
    tune_process()
    keep_freed_memory()
    status = 0
    try:
        asyncio.new_event_loop().run_until_complete(serve(options, ownership))
    except OutOfGroupError as error:
        logger.warning("%s. Starting over.", error)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    except MeterstreamError as error:
        logger.error("%s", error)
        status = error.exit_status
    except Exception:
        logger.exception("the worker failed")
        status = 1
    sys.stderr.flush()
    # Exit at once. Faust's threads can wait for ever on a dead broker, and our work is committed.
    os._exit(status)


if __name__ == "__main__":
    run_worker(WorkerOptions.from_environment())
