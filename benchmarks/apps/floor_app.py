"""The floor: what the exchange's list commands allow, with the same payloads, fetch size and decoder as forkfetch."""

import os

import msgspec
import pyximport

from benchmarks.apps.forkfetch_app import noop, send_many
from benchmarks.apps.work import REDIS_URL
from benchmarks.contenders.contender import peer_folder
from forkfetch.redis import Connection, address
from forkfetch.system.settings import Settings

__all__ = ["send_many"]

pyximport.install(build_dir=peer_folder("floor"))
from benchmarks.apps.floor_loop import drain  # noqa: E402  The producer runs first, and compiles it.

SCRIPT = """
local call, list, jobs = redis.call, ARGV[1], {}
call("DEL", list)
for count = 1, tonumber(ARGV[2]) do
  local job = call("LMOVE", "queue:default", list, "RIGHT", "LEFT")
  if not job then
    break
  end
  jobs[count] = job
end
return jobs
"""


class Envelope(msgspec.Struct, gc=False):
    name: str = msgspec.field(name="class")
    args: msgspec.Raw


if __name__ == "__main__":
    connection = Connection(address.parse(REDIS_URL))
    command = ("EVALSHA", connection.call("SCRIPT", "LOAD", SCRIPT), 0, f"working:{os.getpid()}", Settings.prefetch)
    routes = {noop.name: (noop.__wrapped__, msgspec.json.Decoder(tuple[int]).decode)}
    drain(connection.resp, command, msgspec.json.Decoder(Envelope).decode, routes)
