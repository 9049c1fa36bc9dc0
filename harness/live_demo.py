"""The topology of `docker-compose.yaml` on this machine, with no Docker."""

import asyncio
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from meterstream.broker.children import Child
from meterstream.broker.connection import Connection
from meterstream.broker.listening import Listener
from meterstream.jobs.dashboard import serve_dashboard
from meterstream.jobs.topology import Topology, open_topology
from meterstream.jobs.watcher import Watcher
from meterstream.metering.calendar import Calendar
from meterstream.metering.evaluation import Method
from meterstream.metering.settings import Settings

SETTINGS = Settings.of(Method(Calendar("hour")))
PRODUCER = (
    *("publish", "--seeded", "--lifelike", "--resume", "--cadence=hour", "--span=endless"),
    *("--late-by=exp:90min", "--late-meters=5%", "--repeats=1%", "--rate=200"),
)
WORKERS = ("worker-1", "worker-2")

_WATCH_S = 0.5


async def demonstrate_live(
    connection: Connection | None,
    listener: Listener,
    watcher: Watcher,
    on_listening: Callable[[str], None],
) -> NoReturn:
    """Run until cancelled, or until a process fails."""
    async with open_topology(connection, SETTINGS, ticks=True, watcher=watcher) as topology:
        connection, topics = topology.connection, topology.topics
        for name in WORKERS:
            topology.start_worker(name)
        # Among the workers, it is watched and stopped with them.
        topology.workers["producer"] = _start_producer(topology)
        watcher.begin("Running until Ctrl-C")
        watcher.note(
            f"Other commands reach it with --broker {connection.address} --name {topics.name}"
        )
        tasks = [
            asyncio.create_task(serve_dashboard(connection, topics, listener, on_listening)),
            asyncio.create_task(_watch(topology)),
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    raise AssertionError("neither task ends without an error")


def _start_producer(topology: Topology) -> Child:
    """It gets none of the user's settings, which could name a real readings topic."""
    unset = {name: "" for name in os.environ if name.startswith("METERSTREAM_")}
    command = [sys.executable, "-P", "-m", "meterstream.cli.main", "--config", os.devnull]
    return Child(
        [*command, *PRODUCER, "--name", topology.topics.name],
        log=topology.disk("producer.log"),
        env=unset | topology.connection.environment(),
    )


async def _watch(topology: Topology) -> None:
    while await topology.check_running():
        await asyncio.sleep(_WATCH_S)
