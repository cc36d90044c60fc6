"""A namespace on a Cluster against a single server, and where the load of several namespaces goes."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.contenders.ours import FORKFETCH, ONE_AT_A_TIME
from benchmarks.measures.release import times_as_fast
from benchmarks.rig import Rig
from benchmarks.rows import Reading, Row, at_least
from benchmarks.trials import Mode, Readings, Trial
from harness.cluster import Cluster, InCluster
from harness.servers import RedisServer


@contextlib.contextmanager
def beside(rig: Rig, cluster: Cluster, namespace: str) -> Iterator[Rig]:
    (folder := rig.folder / namespace).mkdir()
    server: Any = InCluster(cluster, namespace)
    other = Rig(replace(rig.contender, env={"FORKFETCH_NAMESPACE": namespace}), rig.ran.count, folder, server)
    try:
        yield other
    finally:
        other.kill()
        other.redis.close()


def against_one_server(single: Rig, *, replicas: bool) -> Readings:
    """Like for like: the single server has a replica if the primaries have."""
    following = "--replicaof", "127.0.0.1", str(single.server.port)
    with (
        Cluster(single.folder / "cluster", replicas=replicas) as cluster,
        RedisServer(single.folder / "replica", *following) if replicas else contextlib.nullcontext(),
        beside(single, cluster, "shop") as ours,
    ):
        single.wait(
            lambda: not replicas or single.info("replication").get("slave0", {}).get("state") == "online", "the replica"
        )
        return times_as_fast(ours, single)


def with_replicas(single: Rig) -> Readings:
    return against_one_server(single, replicas=True)


def without_replicas(single: Rig) -> Readings:
    return against_one_server(single, replicas=False)


def spread(rig: Rig) -> Readings:
    """Three fleets are up. Each namespace in turn has jobs, and its primary's share of all commands is counted."""
    with Cluster(rig.folder / "cluster") as cluster, contextlib.ExitStack() as cleanup:
        rigs = [
            cleanup.enter_context(beside(rig, cluster, name)) for name in cluster.namespace_for_each_primary().values()
        ]
        for each in rigs:
            each.start()
            each.settle()
        shares = []
        for busy in rigs:
            before = {each: each.redis_commands() for each in rigs}
            busy.enqueue(busy.ran.count)
            busy.wait_until_ran(busy.ran.count)
            commands = {each: each.redis_commands() - before[each] for each in rigs}
            shares.append(100 * commands[busy] / sum(commands.values()))
    return {"% of commands": min(shares)}


def cluster(mode: Mode) -> list[Row]:
    drains = {
        "no-op drain": Trial("Cluster", FORKFETCH, 60_000, without_replicas),
        "no-op drain, with replicas": Trial("Cluster with replicas", FORKFETCH, 60_000, with_replicas),
        "--prefetch 1": Trial("Cluster", ONE_AT_A_TIME, 5000, without_replicas),
    }
    three = Trial("three namespaces", FORKFETCH, mode.scaled(100_000), spread, rounds=1)
    return [
        *(
            Reading(f"{label}: Cluster / single server", "times", trial, at_least(0.9))
            for label, trial in drains.items()
        ),
        Reading("three namespaces: least share on its own primary", "% of commands", three, at_least(99)),
    ]
