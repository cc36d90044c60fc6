"""A user's project in a temporary folder: an app module, its masters, and what its jobs record."""

import importlib.util
import json
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

from harness.fleet import COMMAND, MasterProcess, clean_environment
from harness.namespaced import prefix_of
from harness.waiting import wait_for
from tests.support.state import record_states

PRELUDE = '''
import asyncio, ctypes, json, os, signal, sys, time
from pathlib import Path
from forkfetch import *

HERE = Path({folder!r})
app = App({options})

def note(event, value=None):
    """Append a line outside Redis, in one write."""
    line = json.dumps({{"event": event, "value": value, "pid": os.getpid(), "time": time.time()}})
    descriptor = os.open(HERE / "events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, line.encode() + b"\\n")
    os.close(descriptor)

def wait_for_gate(name="open"):
    while not (HERE / f"gate-{{name}}").exists():
        time.sleep(0.005)

@app.job
def noop(value=None):
    pass

@app.job
def quick(value=None):
    note("done", value)

@app.job
def gated(value=None, gate="open"):
    note("start", value)
    wait_for_gate(gate)
    note("done", value)
'''


class Project:
    """`define` writes jobs.py, which has `noop`, `quick` and `gated` besides the source given, and imports it."""

    def __init__(self, folder: Path, server):
        self.folder = folder
        self.server = server
        self.url = server.url if server else None
        self.namespace = server.namespace if server else ""
        self.redis = server.client() if server else None
        self.prefix = prefix_of(self.redis).decode()  # For a key that is named in a value.
        self.masters = []
        self.modules = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for master in self.masters:
            master.kill_tree()
            print(f"--- {master.log_path}\n{master.log[-5000:]}")
        for module in self.modules:
            if module.app._client.connections:
                module.app._client.connections.close()
        sys.modules.pop("jobs", None)
        if self.redis:
            self.redis.close()

    def define(self, source="", *, options=""):
        text = PRELUDE.format(folder=str(self.folder), options=options) + textwrap.dedent(source)
        path = self.folder / "jobs.py"
        path.write_text(text)
        spec = importlib.util.spec_from_file_location("jobs", path)
        module = sys.modules["jobs"] = importlib.util.module_from_spec(spec)
        exec(compile(text, str(path), "exec"), vars(module))
        module.app.configure(redis_url=self.url, namespace=self.namespace or None)
        self.modules.append(module)
        return module

    def environment(self, **extra):
        url = {"REDIS_URL": self.url} if self.url else {}
        namespace = {"FORKFETCH_NAMESPACE": self.namespace} if self.namespace else {}
        return clean_environment(**{"PYTHONDONTWRITEBYTECODE": "1", **url, **namespace, **extra})

    def spawn(self, *command, env=None, piped=False):
        log = self.folder / f"master-{len(self.masters)}.log"
        environment = self.environment(**env or {})
        master = MasterProcess(list(map(str, command)), cwd=self.folder, log=log, env=environment, piped=piped)
        self.masters.append(master)
        return master

    def start(self, *flags, workers=1, ttl=2, **options):
        """`ttl=None` is the default heartbeat TTL."""
        return self.spawn(
            COMMAND, "--workers", workers, *(("--heartbeat-ttl", ttl) if ttl else ()), *flags, "jobs", **options
        )

    def burst(self, *flags, **options):
        master = self.start("--burst", *flags, **options)
        assert master.wait(60) == 0
        return master

    def run(self, *command, env=None, **options):
        return subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment(**env or {}),
            capture_output=True,
            text=True,
            timeout=60,
            **options,
        )

    def open_gate(self, name="open"):
        (self.folder / f"gate-{name}").touch()

    def events(self, event=None):
        path = self.folder / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [each for each in map(json.loads, lines) if event in (None, each["event"])]

    def values(self, event):
        return [each["value"] for each in self.events(event)]

    def wait_for(self, event, count=1, *, timeout=30):
        wait_for(lambda: len(self.events(event)) >= count, f"{count} of {event!r}", timeout=timeout)
        return self.events(event)

    def queued(self, queue="default"):
        """Next to run first."""
        return [json.loads(text) for text in reversed(self.redis.lrange(f"queue:{queue}", 0, -1))]

    def stored(self, key):
        """The jobs of schedule, retry or dead."""
        return [json.loads(text) for text in self.redis.zrange(key, 0, -1)]

    def wait_for_stored(self, key, count=1, *, timeout=30):
        wait_for(lambda: self.redis.zcard(key) >= count, f"{count} in {key}", timeout=timeout)
        return self.stored(key)

    def working(self):
        keys = self.redis.keys("forkfetch:working:*")
        return [json.loads(text) for key in keys for text in self.redis.lrange(key, 0, -1)]

    def push(self, name="jobs.quick", *args, queue="default", **fields):
        """Enqueue as another language would."""
        payload = {"class": name, "args": args, "jid": uuid.uuid4().hex[:24], "queue": queue, **fields}
        self.redis.sadd("queues", queue)
        self.redis.lpush(f"queue:{queue}", json.dumps(payload))
        return payload["jid"]

    def leftovers(self):
        """Keys that a clean stop with nothing to do must not leave."""
        ours = "format removals schedules result: notes: ended: bad-jobs finish-hooks limit-versions history change:"
        of_batches = "batch: ended-batches results:"
        lasting = ("stat:", "queues", "queue:", "schedule", "retry", "dead")
        lasting += tuple(f"forkfetch:{name}" for name in f"{ours} {of_batches}".split())
        dead = {jid for jid, state in record_states(self).items() if state == "dead"}
        for key in ("forkfetch:records", "forkfetch:payloads"):  # A dead job keeps its record.
            if {jid.decode() for jid in self.redis.hkeys(key)} <= dead:
                lasting += (key,)
        in_code = self.redis.keys("forkfetch:schedule:*\n*")
        keys = (key.decode() for key in self.redis.keys("*") if key not in in_code)
        return sorted(key for key in keys if not key.startswith(lasting))
