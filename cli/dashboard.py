"""The command that shows a topology in a browser."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from meterstream.broker.connection import Connection
from meterstream.broker.ports import LOOPBACK
from meterstream.cli.connecting import connection_options
from meterstream.cli.options import topics_options

if TYPE_CHECKING:
    from meterstream.broker.topics import Topics

_USUAL_PORT = 8050


@click.command()
@click.option(
    "--host",
    default=LOOPBACK,
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen. There is no login.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"[default: the first free one from {_USUAL_PORT}]",
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="A name by which browsers reach it, besides localhost.",
)
@click.option(
    "--held-rows",
    type=click.IntRange(1),
    metavar="N",
    help="Of consumption, kept in memory for the meters' pages.  [default: 3000000]",
)
@topics_options
@connection_options(required=True)
def dashboard(
    host: str,
    port: int | None,
    allow_host: tuple[str, ...],
    held_rows: int | None,
    topics: Topics,
    connection: Connection,
) -> None:
    """Show a topology's figures as they arrive, until interrupted."""
    from meterstream.broker.listening import Listener
    from meterstream.cli.terminal import watched
    from meterstream.jobs.dashboard import serve_dashboard
    from meterstream.report.board import Limits

    listener = Listener.near(_USUAL_PORT, port, host, allow_host)
    limits = Limits(held_rows) if held_rows else Limits()
    with suppress(KeyboardInterrupt):
        watched(lambda _: serve_dashboard(connection, topics, listener, _announce, limits))


def show_live_demo(connection: Connection | None) -> int:
    from meterstream.broker.listening import Listener
    from meterstream.cli.terminal import watched
    from meterstream.harness.live_demo import demonstrate_live

    listener = Listener.near(_USUAL_PORT, None)
    with suppress(KeyboardInterrupt):
        watched(lambda watcher: demonstrate_live(connection, listener, watcher, _announce))
    return 0


def _announce(url: str) -> None:
    print(f"The dashboard is at {url}", flush=True)  # a progress bar makes room for `print`


COMMANDS = (dashboard,)
