"""Jobs written straight into Redis, as any other program might leave them."""

import json
import os
import time

from forkfetch.protocol.failures import Failure
from forkfetch.protocol.payloads import Payload

HOSTILE = "<img src=x onerror=alert(1)>\"'></textarea><script>alert(2)</script>{{7*7}}&amp;"
STEERING = "\x1b[2J\x9b\u202e\r\nforged"


def payload(name="jobs.quick", *args, **fields):
    base = {"class": name, "args": args, "jid": os.urandom(12).hex(), "queue": "default", "enqueued_at": time.time()}
    return json.dumps(base | fields)


def store(redis, key, name="jobs.quick", *args, at=None, **fields):
    """Into schedule, retry or dead. Returns the jid."""
    text = payload(name, *args, **fields)
    redis.zadd(key, {text: at or time.time() + (0 if key == "dead" else 3600)})
    return json.loads(text)["jid"]


def failed(text):
    """The fields of a failure whose every part is `text`."""
    fields = json.loads(Failure(text, text, traceback=text).written_into(Payload(b'{"class": "a"}')))
    return {name: value for name, value in fields.items() if name.startswith("error_")}


def fill_queue(redis, texts, queue="default"):
    redis.sadd("queues", queue)
    redis.lpush(f"queue:{queue}", *texts)
