"""Finding the primary of a namespace's slot.

The nodes are kept in the order to try them. One that a MOVED names goes first, and one that fails goes last. So no
slot is worked out here: whichever node answers says where to go.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from forkfetch.redis.address import Address, no_such_database
from forkfetch.redis.errors import Misconfigured, Moved, Redirected, StoreError, Unavailable
from forkfetch.redis.memory import Endpoint, Memory

_SECONDS_EACH = 1.0  # While there is another node to ask.
_NODES_HOLD = 60.0


def is_possible(address: Address) -> bool:
    return bool(address.namespace and address.nodes and address.memory.is_cluster is not False)


def _in_order(address: Address) -> list[Endpoint]:
    return address.memory.nodes or list(address.nodes)


def note_failure(address: Address, node: Endpoint, error: StoreError) -> None:
    others = [each for each in _in_order(address) if each != node]
    if isinstance(error, Moved):
        primary = _endpoint(error.host, error.port, node)
        address.memory.is_cluster, others = True, [primary, *others]
    address.memory.nodes = list(dict.fromkeys([*others, node]))


def _endpoint(host: str | None, port: int, asked: Endpoint) -> Endpoint:
    """A node that does not know how it is reached leaves the host out."""
    return Endpoint(host or asked.host, port)


def _by_range(slots: list[Any], asked: Endpoint) -> list[list[Endpoint]]:
    """From the reply to CLUSTER SLOTS. Each range's primary comes first."""
    return [[_endpoint(node[0] and node[0].decode(), node[1], asked) for node in nodes] for _, _, *nodes in slots]


def learn_nodes(address: Address, asked: Endpoint, slots: Any) -> None:
    """So that a URL which names one node outlasts that node. A user who may not ask has only the URL's."""
    memory = address.memory
    if isinstance(slots, list):
        if address.options.get("db"):  # Valkey may allow it, but its tools then move a slot's keys by halves.
            raise Misconfigured(no_such_database(address))
        known = [node for nodes in _by_range(slots, asked) for node in nodes]
        memory.is_cluster, memory.nodes = True, list(dict.fromkeys([asked, *address.nodes, *known]))
    elif "cluster support disabled" in str(slots):
        if len(address.nodes) > 1:
            raise Misconfigured(
                f"{address} names several nodes, but {asked} is not in a Redis Cluster. "
                "Name one server, or use redis+sentinel:// for a primary and its replicas."
            )
        memory.is_cluster = False
    memory.nodes_hold_until = time.monotonic() + _NODES_HOLD


def connect(address: Address, seconds: float, open_node: Callable[[Endpoint, float], None]) -> None:
    """To the first node that answers. Raises Redirected, having noted where to go next, if that lacks the slot."""
    deadline = time.monotonic() + seconds
    nodes, problems = _in_order(address), dict[Endpoint, StoreError]()
    timeout = min(seconds, _SECONDS_EACH if len(nodes) > 1 else math.inf)
    for node in nodes:
        try:
            return open_node(node, timeout)
        except Moved as moved:
            if problem := problems.get(primary := _endpoint(moved.host, moved.port, node)):
                raise Redirected(f"the namespace's primary, {primary}, does not answer ({problem})") from None
            raise
        except Unavailable as error:
            problems[node] = error
            if time.monotonic() > deadline:
                break
    raise next(iter(problems.values()))


def primaries(address: Address, asked: Endpoint, slots: list[Any]) -> list[Address]:
    """From the reply to CLUSTER SLOTS: an address for each primary, by which commands with no key reach it."""
    found = dict.fromkeys(nodes[0] for nodes in _by_range(slots, asked))
    return [
        replace(address, label=str(node), options=address.options | node._asdict(), memory=Memory(is_cluster=False))
        for node in found
    ]
