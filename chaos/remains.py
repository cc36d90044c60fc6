"""Reading Redis: what is pending during a run, and what the fleet has left there after it."""

import json
import time
from pathlib import Path

import redis

from chaos import journal, terms
from chaos.history import Burial, History
from chaos.journal import Event
from chaos.terms import Kind

_TICKS = f"queue:{terms.CRON_QUEUE}"  # One may fire as the fleet stops.
_LASTING_KEYS = ("stat:", "queues", "dead", "forkfetch:format", "forkfetch:rulebooks", "forkfetch:removals")
_LASTING_KEYS += ("forkfetch:status:", "forkfetch:ended:", "forkfetch:cron", _TICKS)
# In one step, since jobs move. It goes by the keys that exist, so a job that no index names is still counted.
_COUNT_PENDING = """
local count = redis.call("ZCARD", "schedule") + redis.call("ZCARD", "retry")
local places = { ["queue:*"] = "LLEN", ["forkfetch:working:*"] = "LLEN", ["forkfetch:waiting:*"] = "ZCARD" }
for pattern, size in pairs(places) do
  for _, key in ipairs(redis.call("KEYS", pattern)) do
    count = count + redis.call(size, key)
  end
end
return count
"""
# With the holders of permits, which are fields of one key for each master.
_COUNT_PASSING = """
local count = 0
for _, key in ipairs(redis.call("KEYS", "*")) do
  local lasts = false
  for _, prefix in ipairs(ARGV) do
    lasts = lasts or string.sub(key, 1, #prefix) == prefix
    if lasts then break end
  end
  if not lasts then
    count = count + (string.find(key, "^forkfetch:lists:") and redis.call("HLEN", key) or 1)
  end
end
return count
"""


def passing_keys(client: redis.Redis) -> int:
    """How many there are of those that a clean stop removes."""
    return int(client.eval(_COUNT_PASSING, 0, "forkfetch:status:", *_LASTING_KEYS))


def pending(client: redis.Redis) -> int:
    return int(client.eval(_COUNT_PENDING, 0))


def registered(client: redis.Redis) -> dict[int, bytes]:
    """The identity of each master in the registry, by its pid."""
    return {int(identity.split(b":")[-2]): identity for identity in client.hkeys("forkfetch:registry")}


def _monotonic(wall_time: float) -> float:
    """By the quickest of a few readings, since this thread can be held up between the two clocks."""
    return wall_time + max(time.monotonic() - time.time() for _ in range(5))


def _last_tick(client: redis.Redis) -> float | None:
    return next(map(float, client.hvals("forkfetch:cron")), None)


def cron_began(client: redis.Redis, journal_path: Path) -> float | None:
    """The second before the first tick, worked out before any fault. None while a tick is on its way."""
    if (last := _last_tick(client)) is None or pending(client):
        return None
    ran = sum(event == Event.STARTED and kind == Kind.CRON for event, kind, *_ in journal.read(journal_path))
    return _monotonic(last - ran) if _last_tick(client) == last else None


def _number(text: bytes) -> int:
    payload = json.loads(text)
    return payload["args"][0] if payload["args"] else terms.tick_number(payload["jid"])


def gather(client: redis.Redis, history: History) -> None:
    for text, score in client.zrange("dead", 0, -1, withscores=True):
        payload = json.loads(text)
        history.dead.append(Burial(_number(text), _monotonic(score), payload["error_class"], payload["error_message"]))
    with client.pipeline(transaction=False) as reads:
        for key in client.keys("forkfetch:status:*"):
            reads.hmget(key, "status", "value")
        history.statuses = reads.execute()
    history.ticks.claimed = round(_monotonic(_last_tick(client) or 0) - history.ticks.began)
    history.ticks.queued = set(map(_number, client.lrange(_TICKS, 0, -1)))
    history.leftovers += [key for key in map(bytes.decode, client.keys()) if not key.startswith(_LASTING_KEYS)]
