"""A throwaway Cluster: three primaries, each with a replica."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import redis

from harness.namespaced import client_within
from harness.servers import RedisServer
from harness.waiting import wait_for

SLOTS = 16384


class Node(RedisServer):
    def __init__(self, folder: Path, *options: str) -> None:
        super().__init__(folder, "--cluster-enabled", "yes", *options)

    def ask(self, *command: object) -> Any:
        """With the reply as it comes."""
        with self.client() as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)

    @property
    def id(self) -> bytes:
        return bytes(self.ask("CLUSTER", "MYID"))

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def keys_in(self, slot: int) -> int:
        return int(self.ask("CLUSTER", "COUNTKEYSINSLOT", slot))


class Cluster:
    """`options` are for every node. A silent primary is failed over after `node_timeout` seconds."""

    def __init__(
        self, folder: Path, *options: str, primaries: int = 3, replicas: bool = True, node_timeout: float = 60
    ) -> None:
        self.folder = folder
        self.options = (
            "--cluster-node-timeout", f"{node_timeout * 1000:.0f}", "--repl-diskless-sync-delay", "0",
            "--repl-ping-replica-period", "1", "--cluster-allow-replica-migration", "no", *options,
        )  # fmt: skip
        self.primaries = primaries
        self.count = primaries * (1 + replicas)
        self.nodes: list[Node] = []
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Cluster":
        with self._cleanup:
            for number in range(self.count):
                self.nodes.append(self._cleanup.enter_context(self.new_node(self.folder / f"node-{number}")))
                self.nodes[-1].ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            self._join()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def new_node(self, folder: Path) -> Node:
        return Node(folder, *self.options)

    def _join(self) -> None:
        primaries = self.nodes[: self.primaries]
        for at, node in enumerate(primaries):
            node.ask("CLUSTER", "ADDSLOTS", *range(SLOTS * at // len(primaries), SLOTS * (at + 1) // len(primaries)))
        for node, other in itertools.combinations(self.nodes, 2):  # Gossip would take seconds.
            node.ask("CLUSTER", "MEET", "127.0.0.1", other.port)
        for primary, replica in zip(primaries, self.nodes[self.primaries :], strict=False):
            wait_for(lambda: primary.id in replica.ask("CLUSTER", "NODES"), "the nodes to meet")  # noqa: B023
            replica.ask("CLUSTER", "REPLICATE", primary.id)
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        """Until every node serves, and names every other."""

        def is_whole(node: Node) -> bool:
            known = {each[1] for _, _, *nodes in node.ask("CLUSTER", "SLOTS") for each in nodes}
            return len(known) == self.count and b"cluster_state:ok" in node.ask("CLUSTER", "INFO")

        wait_for(lambda: all(map(is_whole, self.nodes)), f"the Cluster to form in {self.folder}")

    @property
    def url(self) -> str:
        return f"redis://{','.join(f'127.0.0.1:{node.port}' for node in self.nodes)}"

    def _any(self) -> Node:
        return next(node for node in self.nodes if node.is_running)

    def slot_of(self, namespace: str) -> int:
        return int(self._any().ask("CLUSTER", "KEYSLOT", f"{{{namespace}}}"))

    def holders_of(self, namespace: str) -> list[Node]:
        """Its primary, and then that one's replica."""
        slot, by_port = self.slot_of(namespace), {node.port: node for node in self.nodes}
        [nodes] = [nodes for first, last, *nodes in self._any().ask("CLUSTER", "SLOTS") if first <= slot <= last]
        return [by_port[each[1]] for each in nodes]

    def primary_of(self, namespace: str) -> Node:
        return self.holders_of(namespace)[0]

    def other_primaries(self, namespace: str) -> list[Node]:
        own = self.primary_of(namespace)
        return [node for node in self.nodes if node is not own and node.is_running and node.ask("ROLE")[0] == b"master"]

    def namespace_for_each_primary(self) -> dict[Node, str]:
        names = (f"app-{number}" for number in range(10 * self.primaries))
        return {self.primary_of(name): name for name in names}

    def move(self, namespace: str, target: Node, half_way: Callable[[], object] = lambda: None) -> int:
        """Reshard its slot as redis-cli does, and call `half_way` with some keys on each node. Gives the keys moved."""
        slot, source = self.slot_of(namespace), self.primary_of(namespace)
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

        def move_keys(most: int) -> int:
            if keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, most):
                source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
            return len(keys)

        moved = move_keys((source.keys_in(slot) + 1) // 2)
        half_way()
        while source.keys_in(slot):
            moved += move_keys(1000)
        for node in dict.fromkeys((target, source, *self.other_primaries(namespace))):
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        wait_for(lambda: self.primary_of(namespace) is target, "the slot to have moved")
        return moved

    def move_atomically(self, namespace: str, target: Node, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Reshard its slot by atomic slot migration, and call `meanwhile` once that has been asked for."""
        slot, source = self.slot_of(namespace), self.primary_of(namespace)
        if b"valkey_version" in source.ask("INFO", "server"):
            source.ask("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target.id)
        else:
            target.ask("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
        meanwhile()
        wait_for(lambda: self.primary_of(namespace) is target and not source.keys_in(slot), "the slot to have moved")


class InCluster:
    """Stands in for a RedisServer: the primary of one namespace, with the URL of another node."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster = cluster
        self.namespace = namespace
        self.url = cluster.other_primaries(namespace)[0].url
        self._primary = cluster.primary_of(namespace)

    def client(self, **options: Any) -> redis.Redis:
        """For the primary that it has now."""
        self._primary = self.cluster.primary_of(self.namespace)
        return client_within(self._primary.url, self.namespace, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._primary, name)


class Shard(Cluster):
    """A Cluster that fails over within seconds, seen as one namespace's primary and replica."""

    namespace = "shop"

    def __init__(self, folder: Path, *options: str) -> None:
        super().__init__(folder, *options, node_timeout=1)

    def __enter__(self) -> "Shard":
        super().__enter__()
        self.primary, self.replica = self.holders_of(self.namespace)
        return self

    def replica_client(self) -> redis.Redis:
        return client_within(self.replica.url, self.namespace)

    @contextlib.contextmanager
    def stalled_replication(self) -> Iterator[None]:
        """The replica is cut off, and cannot log in again."""
        self.replica.ask("CONFIG", "SET", "masterauth", "wrong")
        self.replica.ask("CONFIG", "SET", "masteruser", "nobody")
        self.primary.ask("CLIENT", "KILL", "TYPE", "replica")
        yield

    def ask_for_failover(self) -> None:
        self.replica.ask("CLUSTER", "FAILOVER")

    def has_failed_over(self) -> bool:
        return bool(self.replica.ask("ROLE")[0] == b"master")
