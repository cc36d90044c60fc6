"""The job's body for event loops."""

import asyncio
from functools import cache
from time import monotonic

from benchmarks.apps.waiting import HTTP_PORT, SECONDS
from benchmarks.apps.work import ran

if HTTP_PORT:  # Otherwise it would only add to everyone's memory.
    import aiohttp


@cache
def session() -> "aiohttp.ClientSession":
    """Made by the first job, and so on the worker's own loop."""
    return aiohttp.ClientSession(f"http://127.0.0.1:{HTTP_PORT}", connector=aiohttp.TCPConnector(limit=0))


async def sleep(n: int) -> None:
    await asyncio.sleep(SECONDS)
    ran[n] = monotonic()


async def call(n: int) -> None:
    async with session().get("/") as response:
        assert await response.read() == b"ok"
    ran[n] = monotonic()


work = call if HTTP_PORT else sleep
