"""The header: which jobs get one, what it says, and that Lua reads what Python writes."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET, Raw

from forkfetch.protocol import scripts
from forkfetch.protocol.header import Header, Limit, limits_text
from forkfetch.protocol.keys import JOBS_PER_SCRIPT
from forkfetch.protocol.lane_ids import HIGHEST_PRIORITY, LOWEST_PRIORITY, Lane
from forkfetch.protocol.payloads import NewPayload, Payload, encode
from tests.support.connecting import connect
from tests.support.state import record_states

READER = """
function scripts.read()
  local payloads, limits = require("payloads"), {}
  local job = payloads.header(ARGV[2])
  for at, limit in ipairs(job and payloads.limits(job.limits) or {}) do
    limits[at] = { limit.id, limit.size, limit.per and string.format("%.17g", limit.per) or "" }
  end
  local is_in_place = payloads.header_in_place(ARGV[2]) and 1 or 0
  return job and { is_in_place, limits, job.name, job.token, job.jid, job.lane or "", job.flags }
end
"""

LOOKALIKES = ["%41", "%", "%%", '","forkfetch":"||||"', '{"class":"a","forkfetch":"ab|c|||"}', "\\u0041", "1,,a;"]
PIECES = st.sampled_from([*'|,;"\\<>&%:\0\n\x1f\x7f\u2028 aé😀', *LOOKALIKES]) | st.characters(codec="utf-8")
TEXTS = st.lists(PIECES, min_size=1, max_size=8).map("".join)
LANES = st.builds(Lane, st.integers(LOWEST_PRIORITY, HIGHEST_PRIORITY), TEXTS | TEXTS.map(lambda text: text * 101))
LIMITS = st.builds(Limit, TEXTS, st.integers(1, 10**12), st.none() | st.floats(1e-9, 4e9))
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.fixture
def read_in_lua(server, monkeypatch):
    monkeypatch.setitem(scripts.SOURCES, "reader.lua", READER)
    script = scripts.Script("reader", "read")
    with connect(server.url) as connection:
        yield lambda text: connection.run(script, {}, text)


def payload(name, header, jid, argument):
    return encode(NewPayload(name, header, "default", jid, True, 0, args=Raw(encode([argument]))))


def rewritten(text):
    """As another program might: in another order, with spaces, and in ASCII."""
    return json.dumps(json.loads(text), sort_keys=True).encode()


def test_lua_reads_any_header_that_python_writes(read_in_lua):
    @SEEDED
    @given(
        name=st.just("shop.invoice") | TEXTS,
        token=st.just("") | st.binary(min_size=8, max_size=8).map(bytes.hex),
        jid=TEXTS,
        lane=st.just(Lane()) | LANES,
        flags=st.text("an?", max_size=3),
        limits=st.lists(LIMITS, max_size=4),
        argument=TEXTS,
    )
    def check(name, token, jid, lane, flags, limits, argument):
        header = Header(token, jid, lane.id or "", flags, limits_text(limits))
        text = payload(name, header.written(), jid, argument)
        assert not set(header.written()) & set("<>&")
        assert Payload(text).header == header
        assert header.limit_ids(of_rates=True) == [limit.id for limit in limits if limit.per]
        assert header.limit_ids(of_rates=False) == [limit.id for limit in limits if not limit.per]
        can_be_in_place = b"\\" not in encode(name)
        moved = rewritten(text)
        for form, belongs_in_place in ((text, True), (moved, False), (Payload(moved).edited(crashes=1), None)):
            is_in_place, read_limits, *parts = read_in_lua(form)
            assert [part.decode() for part in parts] == [name, *header[:4]]
            assert [Limit(id.decode(), size, float(per) if per else None) for id, size, per in read_limits] == limits
            if belongs_in_place is not None:
                assert is_in_place == (belongs_in_place and can_be_in_place)

    check()


def test_nothing_in_a_plain_job_passes_for_a_header(read_in_lua):
    @SEEDED
    @given(name=TEXTS, jid=TEXTS, argument=TEXTS | st.just({"class": "a", "forkfetch": "ab|c|||"}))
    def check(name, jid, argument):
        text = payload(name, UNSET, jid, argument)
        assert (read_in_lua(text), read_in_lua(rewritten(text)), Payload(text).header) == (None, None, None)

    check()


def enqueued(project, options, using="", arguments="1"):
    """The jid and the header of one job."""
    jobs = project.define(f"""
        @app.job({options})
        def job(price: float, size=3, odd=object()): ...

        def send():
            return job.using({using}).enqueue({arguments})
    """)
    jid = jobs.send().jid
    lists = [project.redis.lrange(key, 0, -1) for key in ("queue:default", "forkfetch:lane:5::default")]
    [text] = itertools.chain(*lists, project.redis.zrange("schedule", 0, -1))
    return jid, Payload(text).header


@pytest.mark.parametrize(
    ("options", "using"), [("", ""), ("retries=2, timeout=5, expires=60", ""), ("", "delay=60, meta={'a': 1}")]
)
def test_a_plain_job_has_no_header_and_no_record(project, options, using):
    assert enqueued(project, options, using)[1] is None
    assert record_states(project) == {}


@pytest.mark.parametrize(
    ("options", "using", "has_record", "lane", "flags"),
    [
        ("result_ttl=60", "", True, "", ""),
        ("", "jid='a|b'", True, "", "n"),
        ("unique=Unique()", "", True, "", ""),
        ("unique=Unique('until_executing')", "", True, "", "?"),
        ("unique=Unique(on_conflict='reschedule')", "", True, "", "?"),
        ("unique=Debounce(60)", "", True, "", "?"),
        ("priority=5", "", False, "5:", ""),
        ("limits=[Concurrency(1, key=lambda *_: 1)]", "", False, "", "?"),
        ("limits=[Concurrency(1, key='odd')]", "", False, "", "?"),  # That key is no JSON value.
    ],
)
def test_the_header_says_what_the_job_needs(project, options, using, has_record, lane, flags):
    jid, header = enqueued(project, options, using)
    assert (len(header.token), *header[1:]) == (16 if has_record else 0, jid, lane, flags, "")
    assert list(record_states(project)) == ([jid] if has_record else [])


@pytest.mark.parametrize("arguments", ["1", "1.0", "price=1", "1, 3"])
def test_the_limits_in_a_header_go_by_the_arguments_that_the_job_will_receive(project, arguments):
    limits = "[Concurrency(2), Rate(9, per=1.5, key=('price', 'size'), name='api')]"
    _, header = enqueued(project, f"limits={limits}, unique=Unique('while_executing')", arguments=arguments)
    lock, *others = header.limits.split(";")
    assert lock == f"1,,unique {project.queued()[0]['unique_lock']['unique_digest']}"
    assert others == ["2,,concurrency jobs.job()", "9,1.5,rate/1.5s api [1.0%2C3]"]
    assert (header.token, header.flags) == ("", "")


def test_enqueue_many_keeps_each_script_short_unless_it_is_one_push(project, monkeypatch):
    jobs = project.define("kept = app.job(lambda: None, name='kept', result_ttl=60)")
    client, sizes = jobs.app._client, []
    submit = client.submit
    monkeypatch.setattr(client, "submit", lambda chunk: sizes.append(len(chunk)) or submit(chunk))
    plain, elsewhere = jobs.noop.bind(), jobs.noop.using(queue="other").bind()
    most = JOBS_PER_SCRIPT
    for calls, expected in (
        ([plain] * 1500, [1000, 500]),
        ([jobs.kept.bind()] * (2 * most + 1), [most, most, 1]),
        ([plain] * 900 + [jobs.kept.bind()] + [plain] * 1100, [900, most, 1101 - most]),
        ([plain, elsewhere] * most, [most, most]),
    ):
        sizes.clear()
        assert jobs.noop.enqueue_many(calls) == len(calls)
        assert sizes == expected
