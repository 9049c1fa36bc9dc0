"""One real Kafka for the whole run, and fresh topics on it for each test."""

import asyncio
import os
import uuid
import zoneinfo
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from meterstream.broker.connection import Connection
from meterstream.broker.embedded import EmbeddedKafka
from meterstream.broker.topics import Topics, delete_topics
from tests.commands import Shell
from tests.secured import start_secured_kafka

# The tests start hundreds of processes, and each would compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A test that runs pytest itself must not get this run's options.
os.environ.pop("PYTEST_ADDOPTS", None)

# Their brokers are short-lived, so Java's optimising compiler would cost more than it saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")

# The model must read the pinned tzdata package too, and not the system's older or newer files.
zoneinfo.reset_tzpath([])

pytest_plugins = ["tests.postgres", "tests.released.fixtures"]

# The same examples in every run. `--hypothesis-profile thorough` draws many more, and new ones.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=45,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=1000
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kafka():
    """Shared by all tests: one that kills or pauses a broker starts its own."""
    with EmbeddedKafka(properties={"log.cleaner.backoff.ms": 200}) as kafka:
        yield kafka


@pytest.fixture(scope="session")
def connection(kafka):
    return Connection(kafka.address)


@pytest.fixture
def topics(connection):
    """Names that no other test uses. The topics are not created, but are deleted afterwards."""
    topics = Topics(f"test-{uuid.uuid4().hex[:12]}")
    yield topics
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(delete_topics(connection, topics))


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    with start_secured_kafka(tmp_path_factory.mktemp("secured")) as secured:
        yield secured


@pytest.fixture
def shell(tmp_path):
    with closing(Shell(tmp_path)) as shell:
        yield shell


@pytest.fixture
def live(connection, topics, shell):
    """A shell whose commands all reach one topology of their own."""
    shell.environment = connection.environment() | {"METERSTREAM_NAME": topics.name}
    return shell
