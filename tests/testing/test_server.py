"""The Redis inside capture() answers a script as a real one does."""

import time

import pytest

from forkfetch.redis import Connection
from forkfetch.redis.address import parse
from forkfetch.redis.errors import Refused
from forkfetch.testing.server import InProcessConnection, Server

SCRIPTS = [
    "return {1, 2.9, -2.9, true, false, 'a', {}, {{'b'}}, nil, 'after a nil'}",
    "return {KEYS[1], ARGV[1], #ARGV, _VERSION, redis.sha1hex('a')}",
    "return cjson.encode({0.1, 1799094425.123456, 123456789012345678, 1e14, 5, -0.5, true, cjson.null})",
    "return {cjson.encode({}), cjson.encode({a = {}}), cjson.encode(cjson.decode('[]')), cjson.encode({1, nil, 3})}",
    "return {cjson.encode({[0] = 1}), cjson.encode(nil), cjson.encode(false)}",
    "return cjson.encode(ARGV[1] .. '\"/\\\\\\n\\t\\0\\31\\127<é')",
    "return cjson.decode(cjson.encode(ARGV[1]))",
    r"""return cjson.decode([["\u00e9\ud83d\ude00\/\u0000"]])""",
    "local list = cjson.decode('[null, 1]') return {#list, list[1] == cjson.null, type(list[1]), not not list[1]}",
    "return string.format('%.17g', cjson.decode('123456789012345678901234567890'))",
    "return {cjson.decode('false') == false, type(cjson.decode('{\"1\": 2}')['1']), cjson.decode('7')}",
    "local ok, problem = pcall(cjson.decode, '{') return {ok, type(problem)}",
    "return {(pcall(cjson.decode, false)), (pcall(cjson.decode, '')), (pcall(cjson.encode, 1 / 0))}",
    r"""return (pcall(cjson.decode, [["\ud83d"]]))""",
    "return {redis.call('SET', 'k', 1799094425.123456).ok, redis.call('GET', 'k'), redis.call('TYPE', 'k').ok}",
    "return {redis.call('GET', 'none') == false, redis.call('HMGET', 'none', 'a', 'b')}",
    "return {redis.call('SET', 'k', 1, 'NX')}",
    "local reply = redis.pcall('LPUSH', 'k', 1) return {type(reply.err), string.match(reply.err, '^%u+')}",
    "local ok, problem = pcall(redis.call, 'LPUSH', 'k', 1) return {ok, string.match(problem, 'WRONGTYPE')}",
    "return (pcall(redis.call, 'SET', 'k', false))",
    "redis.call('ZADD', 'z', '1799094425.123456', 'a', 'inf', 'b', 3, 'c') return redis.call('ZRANGE', 'z', 0, -1)",
    "return {redis.call('ZSCORE', 'z', 'a') + 0 == 1799094425.123456, redis.call('ZMSCORE', 'z', 'b', 'c', 'd')}",
    "local time = redis.call('TIME') return {#time, type(time[1]), #time[1], time[2] + 0 < 1e6}",
]


@pytest.fixture
def inside():
    return Server(lambda command: None)


def test_scripts_get_and_give_the_same_values_as_in_redis(server, inside):
    with Connection(parse(server.url)) as real:
        for script in SCRIPTS:
            command = "EVAL", script, 1, "key", b"\xff\x00 not UTF-8"
            assert InProcessConnection(inside).call(*command) == real.call(*command), script


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("return redis.error_reply('MINE no')", "^MINE no$"),
        ("\nerror('no')", "^ERR user_script:2: no$"),
        ("redis.call('SET', 'k', 1) redis.call('LPUSH', 'k', 1)", "WRONGTYPE"),
    ],
)
def test_a_script_that_fails_is_refused(inside, script, message):
    with pytest.raises(Refused, match=message):
        InProcessConnection(inside).call("EVAL", script, 0)


def test_only_locks_expire_and_only_by_a_jump(inside):
    connection = InProcessConnection(inside)
    lock, result = connection.keys.lock + "digest", connection.keys.result + "jid"
    for key in (lock, result):
        connection.call("SET", key, "value", "PX", 1)
    time.sleep(0.01)  # Longer than their lifetimes.
    assert connection.call("EXISTS", lock, result) == 2
    inside.jump_to(86400)
    assert (connection.call("EXISTS", lock), connection.call("EXISTS", result)) == (0, 1)


def test_time_follows_the_jump(inside):
    connection, script = InProcessConnection(inside), "return redis.call('TIME')[1] + 0"
    before = connection.call("EVAL", script, 0)
    inside.jump_to(86400)
    assert 86400 <= connection.call("EVAL", script, 0) - before < 86400 + 120
