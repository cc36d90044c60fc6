"""Sidekiq's job format: writing it, reading it, and editing it without disturbing what we do not know."""

import math
import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote, unquote

import msgspec
from msgspec import Raw, UnsetType

from forkfetch.protocol._depth import nested_past
from forkfetch.protocol.header import FIELD, Header
from forkfetch.protocol.lane_ids import Lane

T = TypeVar("T")

LockType = Literal["until_executing", "until_executed", "until_expired", "while_executing", "until_and_while_executing"]
OnConflict = Literal["log", "raise", "reject", "replace", "reschedule"]

NESTING_CEILING = 500  # Well within the stack of the recursive decoder.
LONGEST_RESULT_TTL = 1e10
NO_ARGS = Raw(b"[]")

CRASH_FIELDS = ("crashes", "crashed_at", "crash_group")
# What we add on a job's way. It does not count against the size limit, or an accepted job could outgrow it.
BOOKKEEPING = (
    "crash_group", "crashed_at", "crashes", "ended_job", "enqueued_at", "error_backtrace", "error_class",
    "error_message", "error_traceback", "failed_at", "forkfetch", "killed_for_timeout", "resumed", "retried_at",
    "retry_count", "start_by", "to_front", "waited_at", "waiting_on", "waiting_since",
)  # fmt: skip

encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class PayloadLimits:
    max_bytes: int = 16 * 1024 * 1024
    max_nesting: int = 100

    @property
    def largest_stored(self) -> int:
        """With room for any bookkeeping. No process of ours reads an entry that is larger."""
        return self.max_bytes + 1024 * 1024

    def breach(self, text: bytes, *, allowance: int = 0) -> str | None:
        if len(text) - allowance > self.max_bytes:
            return (
                f"its payload is {len(text):,} bytes and the limit is {self.max_bytes:,}. "
                "Pass a reference to the data, or raise App(max_payload_bytes=...)"
            )
        if nested_past(text, self.max_nesting):
            return f"its payload nests deeper than {self.max_nesting} levels. Flatten it, or raise App(max_nesting=...)"
        return None


class Lock(msgspec.Struct, frozen=True, omit_defaults=True):
    """A job's unique lock."""

    digest: str = msgspec.field(name="unique_digest")
    type: LockType
    on_conflict: OnConflict
    ttl: float | None = None
    debounce: float | None = None  # In seconds, as `max_wait` is.
    max_wait: float | None = None

    @property
    def ends_at_start(self) -> bool:
        """A debounced job keeps its lock as it runs, by which a newer call finds that job."""
        return self.type in ("until_executing", "until_and_while_executing") and not self.debounce

    @property
    def ends_with_job(self) -> bool:
        """Whether a job that ends while it holds this lock frees it."""
        return self.type not in ("until_expired", "while_executing")

    @property
    def is_settled_at_start(self) -> bool:
        """Whether a job with this lock has to ask before it starts."""
        return bool(self.debounce) or self.ends_at_start or self.on_conflict == "reschedule"


class CrashGroup(msgspec.Struct, frozen=True):
    """Suspects of one crash, of which `size` may run at once. Each further crash then has fewer to choose from."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{1,32}\Z")]
    size: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class BatchRef(msgspec.Struct, frozen=True, omit_defaults=True):
    """The batch of a member or a callback. Its `id` is quoted as in a URL, for Sidekiq's pages."""

    id: str
    depth: int = 0
    is_callback: bool = False

    @classmethod
    def named(cls, name: str) -> "BatchRef":
        return cls(quote(name))

    @property
    def name(self) -> str:
        return unquote(self.id)


class NewPayload(msgspec.Struct, omit_defaults=True, gc=False):
    """The header comes second, where Lua looks for it. What can be large comes last."""

    name: str = msgspec.field(name="class")
    header: str | UnsetType = msgspec.field(name=FIELD)
    queue: str
    jid: str
    retry: bool | int | UnsetType  # Left out, a Ruby worker goes by the class.
    created_at: float
    enqueued_at: float | None = None
    result_ttl: float | None = None
    unique_lock: Lock | None = None
    run_timeout: float | None = None
    forkfetch_batch: BatchRef | None = None
    args: Raw | None = None
    kwargs: Raw | None = None
    meta: Raw | None = None


def without_markup(value: Raw | None) -> Raw | None:
    """Sidekiq's pages show fields that they do not know unescaped, so an object with a "<" goes as its JSON text."""
    text = bytes(value or b"")
    return Raw(encode(text.replace(b"<", rb"\u003c").decode())) if b"<" in text else value


class Envelope(msgspec.Struct, gc=False):
    """All that is read of most jobs. A payload with any of the `None` fields fails, and is read as a Payload."""

    name: str = msgspec.field(name="class")
    args: Raw = NO_ARGS
    kwargs: dict[str, Raw] | None = None
    crashes: None = None
    killed_for_timeout: None = None
    run_timeout: None = None
    start_by: None = None
    waiting_on: None = None


class PlainEnvelope(Envelope, gc=False):
    forkfetch: None = None
    result_ttl: None = None
    unique_lock: None = None


class HeadedEnvelope(Envelope, gc=False):
    forkfetch: Annotated[str, msgspec.Meta(min_length=4)] = "||||"
    result_ttl: Annotated[float, msgspec.Meta(gt=0, lt=LONGEST_RESULT_TTL)] | None = None


decode_plain = msgspec.json.Decoder(PlainEnvelope).decode
decode_headed = msgspec.json.Decoder(HeadedEnvelope).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Unreadable(Exception):
    """Bytes that cannot be run or edited as a job."""


def _decode_arguments(text: bytes | Raw, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError as error:
        raise Unreadable(f"its arguments cannot be decoded ({error})") from None


def in_seconds(moment: float | None) -> float | None:
    """Sidekiq 8 writes integer milliseconds, and everyone else float seconds."""
    return moment / 1000 if moment is not None and moment > 1e11 else moment


def new_jid() -> str:
    return os.urandom(12).hex()


class Payload:
    """A stored job. Anyone may have written it, so a field of the wrong type reads as absent."""

    __slots__ = ("fields", "has_jid", "jid", "name", "text")

    def __init__(self, text: bytes) -> None:
        if nested_past(text, NESTING_CEILING):
            raise Unreadable(f"it nests deeper than {NESTING_CEILING} levels")
        try:
            self.fields = _decode_fields(text)
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"it is not a JSON object ({error})") from None
        self.text = text
        self.name = self.get("class", str) or ""
        jid = self.get("jid", str)
        self.jid, self.has_jid = jid or new_jid(), bool(jid)
        if not self.name:
            raise Unreadable('it has no "class"')

    def __str__(self) -> str:
        return f"{self.name[:200]} jid={self.jid[:64]}"

    def get(self, field: str, kind: type[T]) -> T | None:
        raw = self.fields.get(field)
        try:
            return None if raw is None else msgspec.json.decode(raw, type=kind)
        except ValueError:
            return None

    def object_text(self, field: str) -> bytes:
        """The JSON of `kwargs` or `meta`, in whichever form `without_markup` left it."""
        wrapped = self.get(field, str)
        return bytes(self.fields.get(field, b"null")) if wrapped is None else wrapped.encode()

    def timestamp(self, field: str) -> float | None:
        return in_seconds(self.get(field, float))

    @property
    def queue(self) -> str:
        name = self.get("queue", str)
        return name if name and name.isprintable() else "default"

    @property
    def meta(self) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.object_text("meta"), type=dict[str, Any] | None) or {}
        except (ValueError, RecursionError):
            return {}

    @property
    def lock(self) -> Lock | None:
        return self.get("unique_lock", Lock)

    @property
    def lane(self) -> Lane:
        return Lane.read(header.lane if (header := self.header) else None)

    @property
    def result_ttl(self) -> float | None:
        ttl = self.get("result_ttl", float)
        return ttl if ttl and 0 < ttl < LONGEST_RESULT_TTL else None

    @property
    def start_by(self) -> float:
        """When it expires, in epoch seconds."""
        moment = self.get("start_by", float)
        return math.inf if moment is None else moment

    @property
    def own_timeout(self) -> float | None:
        seconds = self.get("run_timeout", float)
        return seconds if seconds and 0 < seconds < 4e9 else None

    @property
    def batch(self) -> BatchRef | None:
        return self.get("forkfetch_batch", BatchRef)

    @property
    def header(self) -> Header | None:
        return Header.read(self.get(FIELD, str))

    @property
    def crashes(self) -> int:
        return max(self.get("crashes", int) or 0, 0)

    @property
    def crash_group(self) -> CrashGroup | None:
        return self.get("crash_group", CrashGroup)

    @property
    def attempt(self) -> int:
        """Which run comes next, from 1. `retry_count` is 0 after the first failure."""
        count = self.get("retry_count", int)
        return 1 if count is None else max(count + 2, 1)

    def argument_texts(self, limits: PayloadLimits) -> tuple[Raw, dict[str, Raw]]:
        """The JSON of `args`, and of each of `kwargs`. Raises Unreadable if no job could ever take them."""
        added = 0
        if len(self.text) > limits.max_bytes:
            added = sum(len(name) + len(self.fields[name]) + 4 for name in BOOKKEEPING if name in self.fields)
        if breach := limits.breach(self.text, allowance=added):
            raise Unreadable(breach)
        args = self.fields.get("args", NO_ARGS)
        if "kwargs" not in self.fields:
            return args, {}
        if breach := limits.breach(named := self.object_text("kwargs")):
            raise Unreadable(breach)
        return args, _decode_arguments(named, dict[str, Raw] | None) or {}

    def plain_arguments(self, limits: PayloadLimits) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With no regard to annotations. Raises Unreadable as `argument_texts` does."""
        args, named = self.argument_texts(limits)
        kwargs = {name: _decode_arguments(text, Any) for name, text in named.items()}
        return _decode_arguments(args, tuple[Any, ...]), kwargs

    def edited(self, **changes: object) -> bytes:
        """The text with these fields set, or removed where the value is None."""
        fields = {**self.fields, "jid": self.jid, **changes}
        if FIELD in fields:  # Another program may have moved the header from its place.
            fields = {"class": None, FIELD: None, **fields}
        return encode({name: value for name, value in fields.items() if value is not None})


def readable(text: bytes) -> Payload | None:
    try:
        return Payload(text)
    except Unreadable:
        return None
