import asyncio
import socket
from pathlib import Path

import pytest

from meterstream.broker.connection import Connection
from meterstream.metering.errors import BadInputError, MeterstreamError

LOGIN = {"sasl_mechanism": "PLAIN", "sasl_user": "billing", "sasl_password": "hunter2"}


@pytest.fixture
def silent():
    """A socket of our own that refuses connections, until it is told to listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def address_of(held):
    return f"127.0.0.1:{held.getsockname()[1]}"


def test_addresses():
    connection = Connection("kafka_1.example:9092, 127.0.0.1:1,[::1]:65535")
    assert connection.endpoints == ["kafka_1.example:9092", "127.0.0.1:1", "[::1]:65535"]


@pytest.mark.parametrize(
    "address",
    ["", "host", "host:", ":1", "host:0", "host:65536", "host:x", "a:1,", "kafka://a:1", "a..b:1"],
)
def test_malformed_addresses(address):
    with pytest.raises(BadInputError, match="host:port"):
        Connection(address)


def test_a_password_in_the_address_is_not_repeated():
    with pytest.raises(BadInputError, match="--sasl-user") as raised:
        Connection("billing:hunter2@host:9092")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"tls": True}, "SSL"),
        (LOGIN, "SASL_SSL"),
        (LOGIN | {"sasl_plaintext": True}, "SASL_PLAINTEXT"),
    ],
)
def test_protocols(settings, protocol):
    assert Connection("host:1", **settings).client_options()["security_protocol"] == protocol


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl_password": "hunter2"}, "--sasl-mechanism and --sasl-user"),
        ({"sasl_plaintext": True}, "SASL also needs"),
        (LOGIN | {"sasl_password": ""}, "METERSTREAM_SASL_PASSWORD"),
        (LOGIN | {"sasl_mechanism": "GSSAPI"}, "is not one of"),
        (LOGIN | {"sasl_plaintext": True, "tls": True}, "cannot be combined"),
        ({"tls_key": Path(__file__)}, "without --tls-cert"),
        ({"tls_ca": Path("absent.pem")}, "absent.pem"),
        ({"tls_ca": Path(__file__)}, "Cannot read PEM"),
        ({"tls_cert": Path(__file__)}, "Cannot use the certificate"),
    ],
)
def test_half_given_security_is_refused(settings, cause):
    with pytest.raises(BadInputError, match=cause):
        Connection("host:1", **settings)


async def test_an_absent_broker(silent):
    with pytest.raises(MeterstreamError, match=f"No Kafka broker answered: {address_of(silent)}"):
        await Connection(address_of(silent)).wait_until_reachable(0.3)


async def test_a_frozen_broker(silent):
    silent.listen()
    with pytest.raises(MeterstreamError, match="does not reply"):
        await Connection(address_of(silent)).wait_until_reachable(0)


async def test_one_live_broker_is_enough(kafka, silent):
    silent.listen()
    async with asyncio.timeout(30):
        await Connection(f"{address_of(silent)},{kafka.address}").wait_until_reachable(None)
