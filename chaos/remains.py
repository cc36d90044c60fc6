"""Reading Redis: what is pending during a run, and what the fleet has left there after it."""

import json
import re
import time
from collections import Counter
from pathlib import Path

import msgspec
import redis

from chaos import journal, terms
from chaos.flows.plans import name_of
from chaos.history import BatchRecord, Burial, History
from chaos.journal import Event
from chaos.terms import Kind
from forkfetch.protocol import records
from forkfetch.protocol.history import FIRST_OUTCOME, HOUR
from forkfetch.protocol.keys import ALL_NAMES
from forkfetch.protocol.schedules import id_in_code
from forkfetch.system.shared_state import Outcome
from harness.namespaced import prefix_of

_TICKS = f"queue:{terms.CRON_QUEUE}"  # One may fire as the fleet stops.
_CRON = "forkfetch:schedule:" + id_in_code(terms.CRON_NAME, terms.CRON_EXPRESSION, "UTC")
_LASTING_KEYS = ("stat:", "queues", "dead", "forkfetch:format", "forkfetch:limit-versions", "forkfetch:removals")
_LASTING_KEYS += ("forkfetch:schedules", _CRON, "forkfetch:finish-hooks", _TICKS)
# These stay if they have a TTL. The last is what a producer set aside, and never got to release.
_LAPSING = tuple(
    f"forkfetch:{name}"
    for name in ("result:", "ended:", "batch:", "results:", "ended-batches", "history", "unreleased:")
)
_RECORDS, _PAYLOADS, _CHECKPOINT = "forkfetch:records", "forkfetch:payloads", "forkfetch:checkpoint:"
_OF_DEAD_JOBS = (_RECORDS, _PAYLOADS, _CHECKPOINT)
_ADDITIONS = ("forkfetch:unreleased:", "forkfetch:added:")  # Before a token. A dead member keeps these too.
# In one step, since jobs move. It goes by the keys that exist, so a list that is not registered is still counted.
_COUNT_PENDING = """
local count = redis.call("ZCARD", ARGV[1] .. "schedule") + redis.call("ZCARD", ARGV[1] .. "retry")
  + redis.call("ZCARD", ARGV[1] .. "forkfetch:batch-work")
local places = { ["queue:*"] = "LLEN", ["forkfetch:lane:*"] = "LLEN", ["forkfetch:working:*"] = "LLEN",
  ["forkfetch:waiting:*"] = "ZCARD" }
for pattern, size in pairs(places) do
  for _, key in ipairs(redis.call("KEYS", ARGV[1] .. pattern)) do
    count = count + redis.call(size, key)
  end
end
return count
"""
# With the registered lists and the holders of permits, which are fields of a few keys.
_COUNT_PASSING = """
local count = 0
for _, key in ipairs(redis.call("KEYS", "*")) do
  local lasts = false
  for _, prefix in ipairs(ARGV) do
    lasts = lasts or string.sub(key, 1, #prefix) == prefix
    if lasts then break end
  end
  if not lasts then
    local has_fields = string.find(key, "^forkfetch:lists:") or string.find(key, "^forkfetch:holders:")
    count = count + (has_fields and redis.call("HLEN", key) or 1)
  end
end
return count
"""


def passing_keys(client: redis.Redis) -> int:
    """How many there are of those that a clean stop removes."""
    return int(client.eval(_COUNT_PASSING, 0, *_LAPSING, *_OF_DEAD_JOBS, *_ADDITIONS, *_LASTING_KEYS))


def pending(client: redis.Redis) -> int:
    return int(client.eval(_COUNT_PENDING, 0, prefix_of(client)))


def registered(client: redis.Redis) -> dict[int, bytes]:
    """The identity of each master in the registry, by its pid."""
    return {int(identity.split(b":")[-2]): identity for identity in client.hkeys("forkfetch:registry")}


def _monotonic(wall_time: float) -> float:
    """By the quickest of a few readings, since this thread can be held up between the two clocks."""
    return wall_time + max(time.monotonic() - time.time() for _ in range(5))


def _last_tick(client: redis.Redis) -> float | None:
    """Before the first tick, the whole second in which the cron began."""
    last = client.hget(_CRON, "last")
    return None if last is None else float(last) // 1


def cron_began(client: redis.Redis, journal_path: Path) -> float | None:
    """The second before the first tick, worked out before any fault. None while a tick is on its way."""
    if (last := _last_tick(client)) is None or pending(client):
        return None
    ran = sum(event == Event.STARTED and kind == Kind.CRON for event, kind, *_ in journal.read(journal_path))
    return _monotonic(last - ran) if _last_tick(client) == last else None


def _number(text: bytes | str) -> int:
    payload = json.loads(text)
    if "ended_job" in payload:
        return _number(payload["ended_job"]) + terms.HOOK_JOB_OFFSET
    return payload["args"][0] if payload["args"] else terms.tick_number(payload["jid"])


def _gather_dead(client: redis.Redis, history: History) -> None:
    """Only they may still have a record, or what is stored beside one."""
    numbers = {}
    for text, score in client.zrange("dead", 0, -1, withscores=True):
        payload, number = json.loads(text), _number(text)
        history.dead.append(Burial(number, _monotonic(score), payload["error_class"], payload["error_message"]))
        numbers[payload["jid"]] = number
        if "ended_job" in payload:  # A hook job can be buried for crashes too, and then holds its news.
            history.endings[number - terms.HOOK_JOB_OFFSET].add(terms.ending(payload["jid"], payload["args"][2]))
    saved = [key[len(_CHECKPOINT) :] for key in client.keys(f"{_CHECKPOINT}*")]
    for key, jids in {_RECORDS: client.hkeys(_RECORDS), _PAYLOADS: client.hkeys(_PAYLOADS), _CHECKPOINT: saved}.items():
        history.leftovers += [f"{jid} in {key}" for jid in map(bytes.decode, jids) if jid not in numbers]
    for jid in numbers.keys() & set(map(bytes.decode, saved)):
        history.kept_checkpoints[numbers[jid]] = json.loads(client.get(_CHECKPOINT + jid) or b"0")


def _gather_batches(client: redis.Redis, history: History) -> None:
    """Those that have a name."""
    for number in history.flows:
        state, *counts = client.hmget(f"forkfetch:batch:{name_of(number)}", BatchRecord._fields)
        if state:
            history.batch_records[number] = BatchRecord(state.decode(), *map(int, counts))


def _gather_leftovers(client: redis.Redis, history: History) -> None:
    keys = [key for key in map(bytes.decode, client.keys()) if not key.startswith(_LASTING_KEYS + _OF_DEAD_JOBS)]
    tokens = re.findall(rb'"token":"(\w+)"', b" ".join(client.hvals(_RECORDS)))
    keys = sorted(set(keys) - {prefix + token.decode() for prefix in _ADDITIONS for token in tokens})
    with client.pipeline(transaction=False) as reads:
        for key in keys:
            reads.ttl(key)
        lifetimes = zip(keys, reads.execute(), strict=True)
    history.leftovers += [key for key, ttl in lifetimes if ttl == -1 or not key.startswith(_LAPSING)]


def _gather_counts(client: redis.Redis, history: History) -> None:
    total = Counter[int]()
    for key in client.keys(f"forkfetch:history:jobs:{HOUR}:*"):
        total.update(msgspec.msgpack.decode(client.hget(key, ALL_NAMES) or b"\x80"))
    history.counted = total[FIRST_OUTCOME + Outcome.SUCCEEDED], sum(total[FIRST_OUTCOME + each] for each in Outcome)


def _gather_statuses(client: redis.Redis, history: History) -> None:
    """A job's result has its status, unless its record says that it has yet to end."""
    keys = client.keys("forkfetch:result:*")
    with client.pipeline(transaction=False) as reads:
        for key in keys:
            reads.get(key)
        results = [result.partition(b"\n") for result in reads.execute()]
    history.statuses = [(json.loads(head)[0].encode(), value) for head, _, value in results]
    ended = zip(keys, history.statuses, strict=True)
    history.expired = {int(key.rpartition(b"-")[2]) for key, (status, _) in ended if status == b"expired"}
    for record in map(records.parse, client.hvals(_RECORDS)):
        history.statuses.append((record.state.encode() if record else b"unreadable", b""))


def gather(client: redis.Redis, history: History) -> None:
    """After the journal has been read."""
    _gather_dead(client, history)
    _gather_batches(client, history)
    _gather_leftovers(client, history)
    _gather_counts(client, history)
    _gather_statuses(client, history)
    history.ticks.claimed = round(_monotonic(_last_tick(client) or 0) - history.ticks.began)
    history.ticks.queued = set(map(_number, client.lrange(_TICKS, 0, -1)))
