"""The dashboard's server: one page, and the views that it asks for."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from aiohttp import web

from meterstream.broker.connection import Connection
from meterstream.broker.listening import Listener, listening
from meterstream.broker.topics import Topics
from meterstream.jobs.dashboard_follower import Follower
from meterstream.report.board import Board, Limits
from meterstream.report.page import as_json, page
from meterstream.report.timelines import View

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def serve_dashboard(
    connection: Connection,
    topics: Topics,
    listener: Listener,
    on_listening: Callable[[str], None],
    limits: Limits | None = None,
) -> NoReturn:
    """Serve until cancelled, waiting for Kafka and for the topology where need be."""
    follower = Follower(connection, topics, limits or Limits())
    async with listening(listener, routes(follower)) as url:
        on_listening(url)
        await follower.follow()


def routes(follower: Follower) -> list[web.RouteDef]:
    async def home(_: web.Request) -> web.Response:
        return web.Response(text=page(follower.view), content_type="text/html", headers=_HEADERS)

    async def overview(_: web.Request) -> web.Response:
        return _json(follower.view)

    async def meter(request: web.Request) -> web.Response:
        return _json(await asyncio.to_thread(board().meter, request.query.get("id", "")))

    async def search(request: web.Request) -> web.Response:
        found = await asyncio.to_thread(board().search, request.query.get("text", ""))
        return _json({"meters": found})

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    def board() -> Board:
        if follower.board is None:
            raise web.HTTPServiceUnavailable(text=follower.view["problem"], headers=_HEADERS)
        return follower.board

    return [
        web.get("/", home),
        web.get("/api/overview", overview),
        web.get("/api/meter", meter),
        web.get("/api/search", search),
        web.get("/healthz", health),
    ]


def _json(view: View) -> web.Response:
    return web.Response(body=as_json(view), content_type="application/json", headers=_HEADERS)
