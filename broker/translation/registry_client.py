"""Asks a schema registry, through Confluent's REST interface, for the schemas that records name."""

import asyncio
import base64
from collections.abc import Callable, Collection, Iterable
from urllib.parse import quote

import aiohttp
import msgspec

from meterstream.broker.translation.registry import Registry, RegistryUnavailableError, Schema

_REQUEST_LIMIT_S = 10
_MOST_BYTES = 16 << 20
_MOST_REFERENCES = 1000
_NO_SUCH_SCHEMA = 40403
# A registry's replica may not yet have heard of a schema that a producer has just registered.
_REPLICA_LAG_S = 2.0


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct):
    schema: str | None = None
    kind: str | None = msgspec.field(default=None, name="schemaType")
    references: list[_Reference] | None = None
    error_code: int | None = None


class RegistryClient:
    """Each method raises `RegistryUnavailableError` unless it gets a clear answer."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def require_reachable(self) -> None:
        """403 and 404 count as answers, since not every registry shows this page to every user."""
        async with self._session() as session:
            await self._ask(session, "schemas/types", lambda status, _: status in (200, 403, 404))

    async def schemas(
        self, schema_ids: Iterable[int], known: Collection[int] = ()
    ) -> dict[int, Schema | None]:
        """The schema for each id, or None if the registry has none.

        `known` ids were read before. If a wanted one of those is missing, or all of them are, this
        is the wrong registry or an emptied one, and it counts as unavailable.
        """
        async with self._session() as session:
            found = {each: await self._schema(session, each) for each in schema_ids}
            if lacking := [each for each, schema in found.items() if schema is None]:
                await asyncio.sleep(_REPLICA_LAG_S)
                found |= {each: await self._schema(session, each) for each in lacking}
            lost = [each for each in lacking if found[each] is None and each in known]
            if None in found.values() and not await self._has_any(session, known):
                lost += sorted(known)
        if lost:
            raise RegistryUnavailableError(
                f"{self._registry.address} has no schema {lost[0]}, which earlier records had"
            )
        return found

    async def _has_any(self, session: aiohttp.ClientSession, schema_ids: Collection[int]) -> bool:
        for schema_id in sorted(schema_ids, reverse=True):
            if await self._schema(session, schema_id):
                return True
        return False

    async def _schema(self, session: aiohttp.ClientSession, schema_id: int) -> Schema | None:
        if schema_id >= 2**31:
            return None

        def is_final(status: int, answer: _Answer) -> bool:
            # A proxy, or a wrong path in the URL, gives a 404 without this code.
            return _has_schema(status, answer) or answer.error_code == _NO_SUCH_SCHEMA

        answer = await self._ask(session, f"schemas/ids/{schema_id}", is_final)
        if answer.schema is None:
            return None
        referred: list[str] = []
        if (kind := answer.kind or "AVRO") == "AVRO":
            await self._collect(session, answer, referred, set())
        return Schema(kind, answer.schema, tuple(referred))

    async def _collect(
        self, session: aiohttp.ClientSession, of: _Answer, texts: list[str], seen: set[_Reference]
    ) -> None:
        for reference in of.references or ():
            if reference not in seen and len(seen) < _MOST_REFERENCES:
                seen.add(reference)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                answer = await self._ask(session, f"{path}?deleted=true", _has_schema)
                await self._collect(session, answer, texts, seen)
                texts.append(answer.schema or "")

    async def _ask(
        self, session: aiohttp.ClientSession, path: str, is_final: Callable[[int, _Answer], bool]
    ) -> _Answer:
        """Try each URL in turn. No error quotes a response, which could echo the login."""
        faults = []
        for url in self._registry.urls:
            try:
                async with session.get(f"{url}/{path}", allow_redirects=False) as response:
                    status, answer = response.status, await _answer_in(response)
            except aiohttp.ClientConnectorCertificateError:
                faults.append(f"{url} has a certificate that is not trusted")
            except (aiohttp.ClientError, TimeoutError, OSError) as error:
                faults.append(f"{url} cannot be reached ({type(error).__name__})")
            else:
                if is_final(status, answer):
                    return answer
                if status in (401, 403):
                    wish = "refuses the login" if self._registry.user else "expects a login"
                    faults.append(f"{url} {wish} (HTTP {status})")
                else:
                    faults.append(
                        f"{url} gives no schema registry's answer to /{path} (HTTP {status})"
                    )
        raise RegistryUnavailableError("; ".join(faults))

    def _session(self) -> aiohttp.ClientSession:
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if self._registry.user:
            login = f"{self._registry.user}:{self._registry.password}".encode(
                errors="surrogateescape"
            )
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._registry.ssl_context() or True),
            headers=headers,
            timeout=aiohttp.ClientTimeout(_REQUEST_LIMIT_S),
        )


def _has_schema(status: int, answer: _Answer) -> bool:
    return status == 200 and answer.schema is not None


async def _answer_in(response: aiohttp.ClientResponse) -> _Answer:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > _MOST_BYTES:
            break
    try:
        return msgspec.json.decode(content, type=_Answer)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return _Answer()
