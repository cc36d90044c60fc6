"""A job of format 1 or 2 as format 3 has it: as a payload, as a batch's entry, and as a schedule's template.

Each function leaves what it has converted before as it is, and raises one of UNREADABLE for what it cannot read.
"""

from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from forkfetch.protocol import batches, header, locks, records
from forkfetch.protocol.enqueue import EnqueueOptions, PreparedJob
from forkfetch.protocol.header import Header
from forkfetch.protocol.payloads import Lock, Payload, Unreadable, encode

UNREADABLE = Unreadable, ValueError

_NEED_A_RECORD = frozenset(("result_ttl", "forkfetch_batch", "forkfetch_nonce"))
_NOW_IN_HEADER = frozenset(("queue_lane", "forkfetch_async", "forkfetch_nonce"))
_MAY_BE_LARGE = frozenset(("args", "kwargs", "meta", "ended_job"))


class Job(msgspec.Struct, omit_defaults=True, gc=False):
    """What Lua needs for a job's record. `withdrawn_as` is how format 2 marked the job, if it was cancelled."""

    jid: str
    token: str
    name: str
    withdrawn_as: str
    ttl: float | None = None
    lock: str | None = None
    is_debounced: bool = False


class Converted(NamedTuple):
    """`job` is None if the text needs no record."""

    text: bytes
    job: Job | None = None


class _Template(msgspec.Struct):
    payload: Raw
    options: dict[str, Any]
    chosen: dict[str, Any] = {}


def payload(old: Payload, *, has_keys: bool = False) -> Converted:
    """A job that `has_keys`, which are a status or a checkpoint, needs a record even if its payload is plain."""
    lock = old.lock
    takes_lock = lock is not None and lock.type != "while_executing"
    needs_record = has_keys or takes_lock or not _NEED_A_RECORD.isdisjoint(old.fields)
    if (not needs_record and _NOW_IN_HEADER.isdisjoint(old.fields)) or old.header or not old.has_jid:
        return Converted(old.text)
    # A step that is tried again must give the job the same token.
    token = blake2b(old.text, digest_size=8).hexdigest() if needs_record else ""
    nonce = old.get("forkfetch_nonce", str)
    flags = header.ASYNC_FORM if old.get("forkfetch_async", bool) else ""
    flags += header.NAMED_BY_CALLER if nonce else ""
    flags += header.MUST_ASK if lock and lock.is_settled_at_start else ""
    fields: dict[str, object] = {"class": old.name, header.FIELD: None}
    for name in sorted(old.fields, key=_MAY_BE_LARGE.__contains__):
        if name not in _NOW_IN_HEADER:
            fields[name] = old.fields[name]
    fields[header.FIELD] = Header(token, old.jid, old.get("queue_lane", str) or "", flags).written()
    wanted = records.wanted_for(old, old.result_ttl)
    is_debounced = bool(wanted.lock and lock and lock.debounce)
    job = Job(old.jid, token, old.name, nonce or old.jid, wanted.ttl, wanted.lock, is_debounced)
    return Converted(encode(fields), job if needs_record else None)


def _options(old: dict[str, Any], job: Payload) -> EnqueueOptions:
    options = msgspec.convert(old, EnqueueOptions)
    options.result_ttl = old.get("record_ttl") or options.result_ttl
    options.finish_hooks = old.get("heard", options.finish_hooks)
    if "lock" in old:
        options.claim = locks.claim_again(job, msgspec.convert(old["lock"], Lock))
    return options


def entry(text: bytes) -> bytes:
    shared, jid, position, payload_text, _ = text.split(b"\x1f")
    if (job := Payload(payload_text)).header:
        return text
    options = _options(msgspec.json.decode(shared, type=dict[str, Any]), job)
    prepared = PreparedJob(payload(job).text, options.queue, jid.decode(), options)
    return batches.entry(prepared, int(position) if position else None)


def template(text: bytes) -> bytes:
    old = msgspec.json.decode(text, type=_Template)
    job = Payload(bytes(old.payload))
    return encode({"payload": Raw(payload(job).text), "options": _options(old.options, job), "chosen": old.chosen})
