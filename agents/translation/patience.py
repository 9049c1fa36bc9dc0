"""Waits for a schema registry for as long as it takes, and says why."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from meterstream.broker.translation.registry import RegistryUnavailableError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ASK_AGAIN_S = 1.0


async def once_registry_answers(ask: Callable[[], Awaitable[T]], say: Callable[[str], None]) -> T:
    """`say` is told what is awaited, whenever that changes."""
    said = None
    while True:
        try:
            return await ask()
        except RegistryUnavailableError as error:
            if (awaited := f"the schema registry: {error}") != said:
                logger.warning("waiting for %s", awaited, extra={"fields": {"event": "waiting"}})
                say(said := awaited)
        await asyncio.sleep(_ASK_AGAIN_S)
