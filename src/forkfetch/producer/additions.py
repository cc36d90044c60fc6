"""What one run of a member adds to its batch, on its way to the member's list in Redis."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from forkfetch.api.calls import Call, checked
from forkfetch.producer import filling
from forkfetch.producer.client import Client
from forkfetch.protocol import batches, checkpoints
from forkfetch.protocol.checkpoints import Checkpoint, Chunk
from forkfetch.protocol.enqueue import InnerBatch
from forkfetch.protocol.moves import Additions
from forkfetch.protocol.payloads import BatchRef, new_jid

MAX_DEPTH = 20

Use = Callable[..., Any]  # Like Client.write, but it waits while Redis is away.


class Member(NamedTuple):
    """A call, or an inner batch, which has an entry for its callback and then one for each of its own members."""

    digest: bytes
    entries: list[bytes]


def _digest(calls: Iterable[Call[Any]]) -> bytes:
    return blake2b(b"\n".join(call._identity() for call in calls), digest_size=12).digest()


class Added:
    """For any number of the job's threads."""

    def __init__(self, ref: BatchRef, own_jid: str) -> None:
        self._ref, self._own_jid = ref, own_jid
        self.unsent: list[Member] = []
        self._reuses_jid = False
        self._stored = Additions(ref.name, new_jid(), 0, 0)
        self._stored_by_earlier_runs: Counter[bytes] = Counter()
        self._sending = threading.Lock()

    def add(self, client: Client, given: Iterable[Call[Any]], then: Call[Any] | None) -> None:
        """All or nothing."""
        calls = list(filling.iterable_of_calls(given))
        if then is None:
            entries = filling.member_entries(client, calls, self._ref, are_numbered=False)
            members = [Member(_digest([call]), [entry]) for entry, call in zip(entries, calls, strict=True)]
        elif self._ref.depth == MAX_DEPTH:
            raise ValueError(f"Inner batches nest {MAX_DEPTH} deep at most. Add these without then=, or use app.batch.")
        else:
            checked(then, client, "then")
            inner = BatchRef(new_jid(), self._ref.depth + 1)
            own = list(filling.member_entries(client, calls, inner, inner=inner.id))
            callback = filling.callback_entry(client, then, "then", inner, InnerBatch(inner.id, len(own)))
            calls.append(then)
            members = [Member(b"inner" + _digest(calls), [callback, *own])]
        if any(call._options.jid == self._own_jid for call in calls):
            self._reuses_jid = True
        self.unsent.extend(members)

    def send(self, use: Use, point: Checkpoint) -> tuple[bool, Additions]:
        """Store what is unsent, with the checkpoint. Gives whether Redis took that, and all that the job has added.

        If `point` has no value, the entries are only left for the job's acknowledgement to count.
        """
        with self._sending:
            while True:
                members = self._without_repeats()
                total = replace(
                    self._stored,
                    entries=self._stored.entries + sum(len(member.entries) for member in members),
                    members=self._stored.members + len(members),
                    reuses_jid=self._stored.reuses_jid or self._reuses_jid,
                )
                answer = self._write(use, point, members, total)
                if not isinstance(answer, Additions):
                    break
                self._stored_by_earlier_runs = Counter(use(checkpoints.read_digests, answer))
                self._stored = answer
            if answer and point.value:
                self._stored = total
                del self.unsent[: len(members)]
            return answer, total

    def _without_repeats(self) -> list[Member]:
        """Each call that an earlier run stored cancels one like it. Other threads may be adding at the list's end."""
        members, earlier, new = self.unsent[:], self._stored_by_earlier_runs, []
        for member in members:
            if earlier.get(member.digest):
                earlier[member.digest] -= 1
            else:
                new.append(member)
        self.unsent[: len(members)] = new
        return new

    def _write(self, use: Use, point: Checkpoint, members: list[Member], total: Additions) -> bool | Additions:
        digests = []
        for member in members if point.value else ():
            digests += [member.digest] + [b""] * (len(member.entries) - 1)
        first = before = self._stored.entries
        answer: bool | Additions = True
        for entries, is_last in batches.chunks(entry for member in members for entry in member.entries):
            own_digests = digests[before - first : before - first + len(entries)]
            chunk = Chunk(total, before, checkpoints.next_number(), entries, own_digests)
            answer = use(checkpoints.write, point._replace(chunk=chunk, value=point.value if is_last else b""))
            if answer is not True:
                break
            before += len(entries)
        return answer
