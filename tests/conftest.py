"""One real Kafka for the whole run, and fresh topics on it for each test."""

import asyncio
import uuid

import pytest

from meterstream.broker.connection import Connection
from meterstream.broker.embedded import EmbeddedKafka
from meterstream.broker.topics import Topics, delete_topics
from tests.secured import start_secured_kafka


@pytest.fixture(scope="session")
def kafka():
    """Shared by all tests: one that injures a broker starts its own."""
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
