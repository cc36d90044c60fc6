"""A call of a job that is checked now and sent later."""

import dataclasses
from typing import Generic, TypeVar

from forkfetch.api.definition import Definition
from forkfetch.producer.client import Client, Texts, Using
from forkfetch.protocol.enqueue import PreparedJob
from forkfetch.protocol.payloads import BatchRef, encode

R_co = TypeVar("R_co", covariant=True)

_NESTING = " To nest, have a member call current_job().batch.add(...)."
_HINTS = {
    "Handle": " That job is enqueued already.",
    "Batch": f" That batch is running already.{_NESTING}",
    **dict.fromkeys(("list", "generator"), f" A chain takes its steps as app.chain(*calls).{_NESTING}"),
}


class Call(Generic[R_co]):
    """Made by `job.bind`. Each use of it is a new job."""

    __slots__ = ("_client", "_definition", "_options", "_texts")

    def __init__(self, client: Client, definition: Definition, options: Using, texts: Texts) -> None:
        self._client, self._definition, self._options, self._texts = client, definition, options, texts

    def __repr__(self) -> str:
        return f"<Call of {self._definition.name} on queue {self._options.queue}>"

    def _prepare(self, batch: BatchRef | None = None, options: Using | None = None) -> PreparedJob:
        return self._client.prepare_encoded(self._definition, options or self._options, self._texts, batch)

    def _identity(self) -> bytes:
        """What two runs of a job that make the same call agree on. Its times may differ, and so may its meta."""
        options, (args, kwargs) = self._options, self._texts
        head = encode((self._definition.name, options.queue, options.jid, options.fair_key))
        return b"".join((head, args, kwargs or b""))

    def _options_over(self, others: dict[str, object]) -> Using:
        """Its own, and `others` where it has none."""
        own = self._options.chosen_for(self._definition)
        if self._options.meta and isinstance(meta := others.get("meta"), dict):
            own["meta"] = meta | self._options.meta
        if "delay" in own or "at" in own:
            own = {"delay": None, "at": None} | own
        return dataclasses.replace(self._options, **others | own)  # type: ignore[arg-type]


def checked(call: object, client: Client, what: str) -> Call[object]:
    if not isinstance(call, Call):
        kind = type(call).__name__
        raise TypeError(f"{what} must be a bound call, like my_job.bind(...), not a {kind}.{_HINTS.get(kind, '')}")
    if call._client is not client:
        raise ValueError(f"{what} is a call of {call._definition.name}, which belongs to another App. Use one App.")
    return call
