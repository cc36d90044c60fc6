"""The ids by which Redis knows a job's limits. They outlast a deploy that adds, removes, reorders or resizes limits."""

import dis
from collections import Counter
from collections.abc import Iterator, Sequence
from types import CodeType

from forkfetch.api.rules import Concurrency, Key, Rate, names_in
from forkfetch.api.values import seconds
from forkfetch.protocol.header import Limit

_LARGEST_SIZE = 10**12  # As good as none. Lua's JSON has only 14 digits.


def _words_in(code: CodeType) -> Iterator[str]:
    """The parameters, names and strings that it uses, which unlike its bytecode are the same in every Python."""
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _words_in(step.argval)
        elif step.opname.startswith("LOAD_FAST"):
            yield from (name for name in names_in(step.argval) if name in parameters)
    yield from (word for word in (*code.co_names, *code.co_cellvars, *code.co_consts) if isinstance(word, str))


def _key_name(key: Key) -> str:
    if not callable(key):
        return " ".join(names_in(key))
    name = getattr(key, "__name__", type(key).__name__)
    if name != "<lambda>":
        return f"def {name}"
    return " ".join(["lambda", *sorted({word for word in _words_in(key.__code__) if word.isidentifier()})])


def kind_of(per: float | None) -> str:
    return "concurrency" if per is None else f"rate/{per:g}s"


def limits_without_keys(rules: Sequence[Concurrency | Rate], job_name: str) -> list[Limit]:
    """One for each rule. Rules that count the same jobs by the same key are one limit, of the smallest size."""
    found: dict[tuple[str, int], Limit] = {}
    by_position, alike = {}, Counter[str]()
    for position, rule in sorted(enumerate(rules), key=lambda each: each[1].limit):
        per = seconds(rule.per, "per") if isinstance(rule, Rate) else None
        name = f"{kind_of(per)} {rule.name or f'{job_name}({_key_name(rule.key)})'}"
        identity = name, id(rule.key) if callable(rule.key) else hash(rule.key)
        if identity not in found:
            alike[name] += 1  # Two functions that cannot be told apart go by the order of their sizes.
            number = f"/{alike[name]}" if alike[name] > 1 and not rule.name else ""
            found[identity] = Limit(name + number, min(rule.limit, _LARGEST_SIZE), per)
        by_position[position] = found[identity]
    return [by_position[position] for position in range(len(rules))]
