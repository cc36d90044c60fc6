"""Watching one master's heartbeat, by Redis's clock."""

import itertools
import json
import threading

from harness.waiting import wait_for


class BeatWatch(threading.Thread):
    """On leaving, it fails if a beat was late enough for the master to be shown as silent, or taken for gone."""

    def __init__(self, project, pid=None):
        super().__init__(daemon=True)
        self.redis = project.server.client()
        self.pid = pid or project.masters[-1].pid
        self.times = []
        self.enough = threading.Event()

    def __enter__(self):
        self.identity = wait_for(
            lambda: next((each for each in self.redis.smembers("processes") if f":{self.pid}:".encode() in each), None)
        )
        self.interval = json.loads(self.redis.hget("forkfetch:registry", self.identity))["ttl"] / 10
        self.start()
        return self

    def run(self):
        while not self.enough.wait(0.02):
            if (beat := float(self.redis.hget(self.identity, "beat") or 0)) and beat not in self.times[-1:]:
                self.times.append(beat)

    def wait_for(self, count):
        wanted = len(self.times) + count
        wait_for(lambda: len(self.times) >= wanted, f"{count} beats")

    @property
    def longest_gap(self):
        return max(later - earlier for earlier, later in itertools.pairwise(self.times))

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.wait_for(2)
        finally:
            self.enough.set()
            self.join()
            self.redis.close()
        assert failure or self.longest_gap < 3 * self.interval
