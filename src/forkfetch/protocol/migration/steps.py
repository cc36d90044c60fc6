"""One master's pass through the data, in short steps (lua/scripts/migration.lua).

Every step leaves converted data alone. So a pass that is cut short is resumed by starting another.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from forkfetch.api.definition import Definition
from forkfetch.logs.logger import log
from forkfetch.protocol import batches, places, scans
from forkfetch.protocol.header import new_token
from forkfetch.protocol.keys import FORMAT_NUMBER, pattern_for
from forkfetch.protocol.migration import jobs, limits, schedules
from forkfetch.protocol.migration.jobs import Converted
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, is_full

_BEGIN = Script("scripts/migration", "begin")
_READ = Script("scripts/migration", "read")
_STAGE = Script("scripts/migration", "stage")
_UNSTAGE = Script("scripts/migration", "unstage")
_REPLACE_IN_SET = Script("scripts/migration", "replace_in_set")
_REPLACE_FIELDS = Script("scripts/migration", "replace_fields")
_CONVERT_KEYS = Script("scripts/migration", "convert_keys")
_FINISH = Script("scripts/migration", "finish")

_PAGE = 100
_SECONDS_BETWEEN_REPORTS = 2


class _MustWait(Exception):
    """Another master has the lease, or is beating."""


def migrate(
    connection: Connection, identity: str, lease: float, defined: Mapping[str, Definition] | None = None
) -> bool:
    """False if this has to be tried again. A master that is silent for `lease` seconds loses the work to another.

    The jobs that its app has `defined` say what has become of each limit.
    """
    try:
        _Pass(connection, identity, lease, defined or {}).run()
    except _MustWait:
        return False
    except Refused as error:
        if is_full(error):
            raise Refused(
                "Redis is full. Nothing is lost, and the migration goes on once you raise maxmemory"
            ) from None
        raise
    return True


class _Pass:
    def __init__(self, connection: Connection, identity: str, lease: float, defined: Mapping[str, Definition]) -> None:
        self.connection, self.keys, self.defined = connection, connection.keys, defined
        self.old = connection.keys.prefix + "forkfetch:"
        self.lease = {"identity": identity, "token": new_token(), "lease": lease}
        self.times_opened = 0
        self.began = self.reported_at = time.monotonic()
        self.jobs_done = self.keys_done = 0
        self.named: set[str] = set()

    def run(self) -> None:
        connection, keys = self.connection, self.keys
        staged = self.step(_BEGIN, {})
        self.times_opened = connection.times_opened
        log.info("Migrating the data to format %s. Workers start when that is done.", FORMAT_NUMBER)
        if staged:
            self.unstage(msgspec.json.decode(staged, type=Place))

        for page in self.scan(keys.permits + "rate/"):
            limits.rename_starts(connection, page, self.defined)
        for _ in limits.move_waiters(connection, self.defined):
            self.step(_CONVERT_KEYS, {})

        # In the direction that jobs flow, since Sidekiq may be moving some.
        for some in places.pending(connection), places.working_lists(connection), [places.of_set(keys, "dead")]:
            for place in some:
                self.convert_list(place) if place.is_list else self.convert_set(place)
        for page in self.scan(keys.unreleased):
            for key in page:
                if connection.call("PTTL", key) == -1:  # A list that lapses is part of no batch.
                    self.convert_list(Place("queue", key.decode()))
        self.convert_field(keys.open_batches, keys.batch, "then", jobs.entry)
        self.convert_field(keys.open_batches, keys.batch, "on_failure", jobs.entry)
        for what, reason in schedules.migrate(connection):
            self.name(what, reason)
        self.convert_field(keys.schedules, keys.schedule_record, "job", jobs.template)
        for kind in ("status", "lock", "checkpoint", "held", "batches"):  # After the jobs, whose records draw on them.
            self.convert_keys(kind)

        self.step(_FINISH, {})
        message = "Migrated the data to format %s in %.1f s: %d jobs and %d keys."
        log.info(message, FORMAT_NUMBER, time.monotonic() - self.began, self.jobs_done, self.keys_done)

    def step(self, script: Script, request: dict[str, object], *parts: bytes) -> Any:
        reply = self.connection.run(script, self.lease | request, *parts)
        # If a Cluster has moved the slot, a SCAN of the node that had it has missed keys.
        if reply is None or self.times_opened not in (0, self.connection.times_opened):
            raise _MustWait
        if time.monotonic() > self.reported_at + _SECONDS_BETWEEN_REPORTS:
            self.reported_at = time.monotonic()
            log.info("Migrating: %d jobs and %d keys so far.", self.jobs_done, self.keys_done)
        return reply

    def name(self, what: str, reason: object) -> None:
        if what not in self.named:
            self.named.add(what)
            log.warning("%s cannot be read, and is kept as it is: %s", what, reason)

    @contextlib.contextmanager
    def naming_if_unreadable(self, key: str, text: bytes) -> Iterator[None]:
        try:
            yield
        except jobs.UNREADABLE as error:
            self.name(f"The entry of {len(text)} bytes in {key} that starts with {text[:60]!r}", error)

    def pages(self, place: Place) -> Iterator[list[bytes]]:
        """A list's newest entries come first. An entry may come twice."""
        source, cursor = Place("queue", place.key) if place.is_list else place, None
        while cursor != b"0":
            request = {"places": [source], "cursor": (cursor or b"0").decode(), "count": _PAGE}
            cursor, entries = self.step(_READ, request)
            yield from (chunk for chunk, _ in batches.chunks(entries) if chunk)

    def scan(self, prefix: str) -> Iterator[list[bytes]]:
        options = "MATCH", pattern_for(prefix), "COUNT", 10 * _PAGE
        for [page] in scans.pages(self.connection, lambda cursor: self.connection.call("SCAN", cursor, *options)):
            self.step(_CONVERT_KEYS, {})  # With no keys, this only renews the lease.
            yield page

    def converted(self, place: Place, entries: Sequence[bytes]) -> list[Converted]:
        result, read = [Converted(entry) for entry in entries], {}
        for at, entry in enumerate(entries):
            with self.naming_if_unreadable(place.key, entry):
                if place.key.startswith(self.keys.unreleased):
                    result[at] = Converted(jobs.entry(entry))
                else:
                    read[at] = Payload(entry.partition(b"\n")[2] if place.kind == "waiting" else entry)
        looks = (("EXISTS", f"{self.old}status:{job.jid}", self.keys.checkpoint + job.jid) for job in read.values())
        for (at, job), count in zip(read.items(), self.connection.pipeline(looks), strict=True):
            text, record = jobs.payload(limits.converted(job, self.defined), has_keys=count > 0)
            result[at] = Converted(entries[at].removesuffix(job.text) + text, record)
        return result

    def convert_set(self, place: Place) -> None:
        for entries in self.pages(place):
            pairs = zip(entries, self.converted(place, entries), strict=True)
            if changed := [(old, new) for old, new in pairs if new.text != old]:
                request = {"place": place, "jobs": [new.job or False for _, new in changed]}
                self.step(_REPLACE_IN_SET, request, *(part for old, new in changed for part in (old, new.text)))
                self.jobs_done += len(changed)

    def convert_list(self, place: Place) -> None:
        """A list of plain jobs is only read, so Sidekiq's workers can go on with their own queues."""
        for entries in self.pages(place):
            if [new.text for new in self.converted(place, entries)] != entries:
                self.step(_STAGE, {"place": place})
                self.unstage(place)
                return

    def unstage(self, place: Place) -> None:
        while entries := next(self.pages(Place("queue", self.keys.staged)), None):
            result = self.converted(place, entries)
            request = {"place": place, "jobs": [new.job or False for new in result]}
            self.step(_UNSTAGE, request, *(new.text for new in result))
            self.jobs_done += len(entries)

    def convert_field(self, listed_in: str, prefix: str, field: str, convert: Callable[[bytes], bytes]) -> None:
        """Of each hash whose id is in the sorted set `listed_in`."""
        for ids in scans.members(self.connection, listed_in, _PAGE):
            keys, parts = [prefix.encode() + each for each in ids], list[bytes]()
            values = self.connection.try_each_unless_away(("HGET", key, field) for key in keys)
            for key, old in zip(keys, values, strict=True):
                if isinstance(old, bytes):
                    with self.naming_if_unreadable(key.decode(errors="replace"), old):
                        parts += key, old, convert(old)
                elif old is not None:
                    self.name(f"The key {key.decode(errors='replace')}", old)
            self.step(_REPLACE_FIELDS, {"field": field}, *parts)
            self.jobs_done += len(parts) // 3

    def convert_keys(self, kind: str) -> None:
        for page in self.scan(f"{self.old}{kind}:"):
            while page:
                count, unread = self.step(_CONVERT_KEYS, {"kind": kind}, *page[:_PAGE])
                for key, reason in unread:
                    self.name(f"The key {key.decode(errors='replace')}", _CONVERT_KEYS.locate(reason.decode()))
                self.keys_done += count - len(unread)
                del page[:count]
