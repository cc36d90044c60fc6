"""Decisions that need no Redis."""

import json
from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forkfetch._fast import next_fetch_size
from forkfetch.protocol import policy
from forkfetch.protocol._depth import nested_past

MS = 1_000_000


@pytest.mark.parametrize(("attempt", "least", "most"), [(1, 15, 24), (2, 16, 35), (5, 271, 320)])
def test_retry_delays_are_sidekiqs(attempt, least, most):
    assert {policy.retry_delay(attempt) for _ in range(2000)} == set(range(least, most + 1))


def test_pauses_double_up_to_a_cap():
    assert [policy.doubling(n, first=0.5, most=10) for n in (0, 1, 2, 3, 6, 10**6)] == [0, 0.5, 1, 2, 10, 10]


def test_a_job_seen_crashing_goes_to_the_front_then_pauses_then_is_buried():
    assert [policy.crash_verdict(n, 3, seen=True) for n in range(3)] == [(1, "front"), (2, "schedule"), (3, "dead")]


@pytest.mark.parametrize("limit", [1, 2, 3, 10])
def test_a_bystander_becomes_a_suspect_but_is_never_buried(limit):
    crashes = 0
    for _ in range(20):
        crashes, place = policy.crash_verdict(crashes, limit, seen=False)
        assert place != "dead"
    assert policy.is_suspect(crashes, limit)


def test_each_queue_comes_first_in_proportion_to_its_weight():
    random = Random(1)
    orders = [policy.weighted_order((6, 3, 1), random) for _ in range(10_000)]
    assert all(sorted(order) == [0, 1, 2] for order in orders)
    firsts = Counter(order[0] for order in orders)
    assert [firsts[at] for at in range(3)] == pytest.approx([6000, 3000, 1000], abs=150)


@pytest.mark.parametrize(
    ("size", "ran", "elapsed", "expected"),
    [
        (1, 1, 0, 2),
        (200, 200, MS, 256),
        (64, 10, MS // 100, 64),
        (64, 64, 10 * MS, 32),
        (1, 1, 3 * MS, 1),
        (256, 1, 10_000 * MS, 1),
    ],
)
def test_fetch_size(size, ran, elapsed, expected):
    assert next_fetch_size(size, ran, elapsed, 5 * MS, 256) == expected


def test_a_fetch_spans_twenty_round_trips_within_bounds():
    assert [policy.fetch_span_ns(trip) for trip in (MS // 10, 3 * MS // 4, 50 * MS)] == [10 * MS, 15 * MS, 20 * MS]


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


TRICKY = st.text('[]{}"\\é')


@settings(derandomize=True, deadline=None, database=None)
@given(st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=20))
def test_nesting_is_measured_exactly(value):
    text = json.dumps([value]).encode()
    assert nested_past(text, depth(value))
    assert not nested_past(text, depth(value) + 1)
