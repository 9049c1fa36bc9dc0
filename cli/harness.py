"""The commands that injure a topology and judge what is left."""

import click

from meterstream.broker.connection import Connection
from meterstream.cli.chaos import chaos
from meterstream.cli.connecting import connection_options
from meterstream.cli.studies import study


@click.command()
@connection_options(required=False)
def demo(connection: Connection | None) -> int:
    """Watch a worker be killed and the stream still equal the batch."""
    from meterstream.cli.demonstration import echo_demonstration
    from meterstream.cli.terminal import watched
    from meterstream.harness.demo import demonstrate

    shown = watched(lambda watcher: demonstrate(connection, watcher))
    echo_demonstration(shown)
    return 1 if len(shown.differences) else 0


COMMANDS = (demo, study, chaos)
