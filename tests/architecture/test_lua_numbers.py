"""No Lua number reaches a command unformatted, since servers differ in how they would write it."""

import re
from pathlib import Path

from forkfetch.protocol import scripts

# The last word of every variable that may be passed as it is. Each always holds text.
TEXTS = """
    key list id jid digest identity payload text queue name status value holder token record ended permits heartbeat
    session sessions lease lifetime entry worker format type unique_digest hash DAILY_TTL DELETED UNSEEN_SECONDS
    job command work member cursor FILL_SECONDS members_key results_key expression tz version turns lane from plain
    count_as state field message owner hooks new last_list
    end_text expiry_text depth_text total_text position_text score_text
    count_field run ending NOTE_SECONDS
    outer checkpoint ends withdrawn_as note old score CHECKPOINTS INDEX LOCKS WITHDRAWN
"""
IS_TEXT = re.compile(
    rf"""(?x) "[^"]*" | \$[A-Z_]+ | \.\.\. | (ARGV|KEYS|list|lists|registry)\[.*\] | .*\ \.\.\ .*
    | (\w+\.)?(whole|exact|milliseconds|results_key|direction|entry|id|written|take_text|unpack)\(.*\)
    | (\w+\.)?(count_field|stand_in|wait_for)\(.*\)
    | (cjson\.encode|string\.format|string\.match|string\.sub)\(.*\)
    | (.+\.)?({"|".join(TEXTS.split())})"""
)


def split(source, start, separator):
    """From `start` to the bracket that closes it, outside strings and inner brackets."""
    parts, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|\w+|.', source[start:], re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            break
        if not depth and token in separator:
            parts.append(token if token == "and" else "")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def unformatted(source):
    for call in re.finditer(r"\b(?:call|call_if_right_type|redis\.pcall)\(", source):
        for argument in split(source, call.end(), [","]):
            parts = split(argument, 0, ["and", "or"])
            # In `a and b or c`, only b and c are passed.
            passed = [part for part, then in zip(parts, [*parts[1:], ""], strict=True) if not then.startswith("and ")]
            yield from (part for part in passed if not IS_TEXT.fullmatch(part.removeprefix("and ")))


def test_the_check_finds_numbers():
    source = 'call("X", key, 0, now() + 1, whole(a, 1), far and #list or "-1", job.tick) call("Y", a and "b" or id)'
    assert list(unformatted(source)) == ["0", "now() + 1", "and #list", "job.tick"]


def test_every_argument_of_every_command_is_text():
    files = Path(scripts.__file__).with_name("lua").rglob("*.lua")
    assert [(path.name, argument) for path in files for argument in unformatted(path.read_text())] == []
