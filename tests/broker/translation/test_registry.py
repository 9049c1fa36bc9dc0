import ssl

import pytest
import trustme

from meterstream.broker.translation import registry_client
from meterstream.broker.translation.registry import Registry, RegistryUnavailableError, Schema
from meterstream.broker.translation.registry_client import RegistryClient
from meterstream.metering.errors import BadInputError
from tests.broker.translation.registry import StandIn


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(registry_client, "_REPLICA_LAG_S", 0)
    with StandIn("key:hush") as stand_in:
        stand_in.register("a/b", {"schema": '"int"'})
        yield stand_in


def client(url, password="hush"):
    return RegistryClient(Registry(url, password and "key", password))


async def fault(client, schema_id=1, known=()):
    with pytest.raises(RegistryUnavailableError) as raised:
        await client.schemas([schema_id], known)
    return str(raised.value)


async def test_a_schema_comes_with_those_that_it_refers_to(stand_in):
    for name, other in (("c", "a/b"), ("d", "c")):
        references = [{"name": other, "subject": other, "version": 1}] * 2
        stand_in.register(name, {"schema": name, "references": references})
    found = await client(stand_in.url).schemas([3, 4, 2**31])
    assert found == {3: Schema("AVRO", "d", ('"int"', "c")), 4: None, 2**31: None}


async def test_only_the_registrys_own_error_code_makes_a_schema_unknown(stand_in):
    assert "HTTP 404" in await fault(client(f"{stand_in.url}/wrong"), 9)
    assert "has no schema 9, which earlier records had" in await fault(client(stand_in.url), 9, {9})
    assert "has no schema 7, which earlier" in await fault(client(stand_in.url), 9, {7, 8})
    assert await client(stand_in.url).schemas([9], {1, 8}) == {9: None}
    assert (
        await fault(client(stand_in.url, "other")) == f"{stand_in.url} refuses the login (HTTP 401)"
    )
    assert "expects a login" in await fault(client(stand_in.url, None))
    for stand_in.status in (200, 302, 429, 500):
        said = await fault(client(stand_in.url))
        assert (
            said == f"{stand_in.url} gives no schema registry's answer to /schemas/ids/1 "
            f"(HTTP {stand_in.status})"
        )


async def test_a_second_address_stands_in_for_the_first(stand_in):
    with StandIn() as failing:
        failing.status = 503
        assert (await client(f"{failing.url}, {stand_in.url}/").schemas([1]))[1].text == '"int"'


async def test_its_certificate_is_verified(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with StandIn(tls=context) as secured:
        assert "not trusted" in await fault(client(secured.url))
        await RegistryClient(Registry(secured.url, ca=tmp_path / "ca.pem")).require_reachable()


@pytest.mark.parametrize(
    "arguments",
    [
        ("http://key:hush@127.0.0.1",),
        ("http://127.0.0.1?key=hush",),
        ("key:hush",),
        ("http://127.0.0.1", None, "hush"),
    ],
)
def test_no_refusal_repeats_a_secret(arguments):
    with pytest.raises(BadInputError) as refusal:
        Registry(*arguments)
    assert "hush" not in str(refusal.value) + repr(Registry("http://127.0.0.1", "key", "hush"))
