"""Middleware from the first `async def` one inwards. It all runs in the job's task, plain middleware included."""

import asyncio
import inspect
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent, greenlet

if TYPE_CHECKING:
    from forkfetch._fast import Run


class _PlainMiddleware(greenlet):
    """It is suspended while the task awaits what its `call_next()` led to."""


def _wait(run: "Run", awaitable: Awaitable[Any]) -> Any:
    current = getcurrent()
    if isinstance(current, _PlainMiddleware) and current.parent is not None:
        return current.parent.switch(awaitable)
    return run.executor.wait(awaitable)


def _outside_the_loop(resume: Any, *args: object) -> Any:
    """Plain middleware finds no running loop, wherever it is in the chain. Django refuses queries if it finds one."""
    loop = asyncio.get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return resume(*args)
    finally:
        asyncio._set_running_loop(loop)


async def call_from(run: "Run", depth: int) -> Any:
    if depth == len(run.middleware):
        run.result = await run.call_function()
        return run.result
    if inspect.iscoroutinefunction(hook := run.middleware[depth]):
        return await hook(run.job_context, partial(call_from, run, depth + 1))
    run.wait_instead = _wait
    plain = _PlainMiddleware(run.call_from)
    plain.gr_context = getcurrent().gr_context
    value = _outside_the_loop(plain.switch, depth)
    while not plain.dead:
        try:
            result = await value
        except BaseException as error:
            value = _outside_the_loop(plain.throw, type(error), error, error.__traceback__)
        else:
            value = _outside_the_loop(plain.switch, result)
    return value
