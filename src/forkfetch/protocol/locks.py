"""Taking a unique lock (lua/features/locks.lua)."""

import msgspec
from msgspec import Raw

from forkfetch.protocol.payloads import NO_ARGS, Lock, Payload, encode

_ARGUMENT_BYTES = 200


class Label(msgspec.Struct, gc=False):
    """For operators, since a lock can outlast its job. `args` and `kwargs` are JSON, which may be cut short."""

    name: str
    type: str
    args: str
    kwargs: str


class Claim(msgspec.Struct, omit_defaults=True, gc=False):
    """`label` is a Label's JSON. The lock's ttl counts from `since`, or else from when it is taken."""

    lock: Lock
    label: str
    since: float | None = None


def _shortened(text: bytes | Raw) -> str:
    return bytes(memoryview(text)[:_ARGUMENT_BYTES]).decode(errors="ignore")


def claim(lock: Lock, name: str, args: bytes | Raw, kwargs: bytes | Raw | None, since: float | None = None) -> Claim:
    label = Label(name, lock.type, _shortened(args), _shortened(kwargs or b"{}"))
    return Claim(lock, encode(label).decode(), since)


def claim_again(job: Payload, lock: Lock, since: float | None = None) -> Claim:
    kwargs = job.object_text("kwargs") if "kwargs" in job.fields else None
    return claim(lock, job.name, job.fields.get("args", NO_ARGS), kwargs, since)
