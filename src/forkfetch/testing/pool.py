"""What takes the place of an app's connections under `capture`."""

from collections.abc import Callable
from typing import Any

from forkfetch.protocol import batches, checkpoints
from forkfetch.protocol.enqueue import PreparedJob, enqueue, enqueue_each
from forkfetch.redis import Connection
from forkfetch.redis.pool import Pool


class CapturedPool(Pool):
    """Every new job passes through `adapt` on its way to the scripts."""

    def __init__(self, connection: Connection, adapt: Callable[[PreparedJob], PreparedJob]) -> None:
        super().__init__(connection.address)
        self._connection = connection
        self._adapt = adapt

    def use(self, action: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if action in (enqueue, enqueue_each):
            jobs, *rest = args
            args = [self._adapt(job) for job in jobs], *rest
        elif action is batches.fill:
            request, entries = args
            args = request, [self._adapt_entry(entry) for entry in entries]
        elif action is checkpoints.write and (chunk := args[0].chunk):
            chunk = chunk._replace(entries=[self._adapt_entry(entry) for entry in chunk.entries])
            args = (args[0]._replace(chunk=chunk),)
        return action(self._connection, *args, **kwargs)

    def _adapt_entry(self, entry: bytes) -> bytes:
        options, position, text = batches.read_entry(entry)
        return batches.entry(self._adapt(PreparedJob(text, options.queue, options.jid, options)), position)
