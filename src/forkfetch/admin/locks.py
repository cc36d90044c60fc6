"""The unique locks."""

import msgspec
from msgspec import Raw

from forkfetch.admin import formatting
from forkfetch.admin.queries import lock_listing
from forkfetch.protocol.browsing import Bookmark
from forkfetch.protocol.locks import Label
from forkfetch.redis import Connection


class LockInfo(msgspec.Struct, frozen=True):
    """A unique lock, and the job that took it. `expires_in` is in seconds. `arguments` are as a list shows them."""

    digest: str
    jid: str
    name: str
    type: str
    expires_in: float | None
    arguments: str = ""


def _arguments(label: Label) -> str:
    try:
        args = msgspec.json.decode(label.args, type=list[Raw])
        return formatting.listed_arguments(args, msgspec.json.decode(label.kwargs, type=dict[str, Raw]))
    except (ValueError, RecursionError):  # They were cut short.
        return f"{label.args[1:].removesuffix(']')} {'' if label.kwargs == '{}' else label.kwargs}".strip() + "..."


def _info(lock: lock_listing.HeldLock) -> LockInfo:
    return LockInfo(lock.digest, lock.jid, lock.label.name, lock.label.type, lock.expires_in, _arguments(lock.label))


def find(connection: Connection, digest: str) -> LockInfo | None:
    return next(map(_info, lock_listing.held(connection, [digest])), None)


def step(connection: Connection, text: str, after: Bookmark | None) -> tuple[list[LockInfo], Bookmark | None]:
    """Some that have `text`, in any letter case, in their job's name, arguments or jid, or in their digest."""
    digests, cursor = lock_listing.digests(connection, after)
    found, text = map(_info, lock_listing.held(connection, digests)), text.strip().lower()
    return [
        lock
        for lock in found
        if text in f"{lock.name}\n{lock.arguments}".lower() or text in (lock.jid.lower(), lock.digest)
    ], cursor
