"""The header: all that Lua reads of a payload (lua/core/payloads.lua). docs/protocol.md has its format."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

FIELD = "forkfetch"
ASYNC_FORM, NAMED_BY_CALLER, MUST_ASK = "a", "n", "?"  # Its flags.

_UNSAFE = re.compile(r'[\0-\x1f%|,;"\\<>&]')  # Separators, what JSON escapes, and markup for Sidekiq's pages.
_PARTS = re.compile(r'([0-9a-fA-F]*)\|([^|"\\]*)\|([^|"\\]*)\|([^|"\\]*)\|([^"\\]*)')
_LIMIT = re.compile(r"\d+,([^,]*),([^;]*)")


class Limit(msgspec.Struct, frozen=True, omit_defaults=True):
    """At most `size` jobs at once or, with `per`, starting in any `per` seconds."""

    id: str
    size: int
    per: float | None = None


def _percent_encoded(character: re.Match[str]) -> str:
    return f"%{ord(character[0]):02X}"


def new_token() -> str:
    return os.urandom(8).hex()


def limits_text(limits: Iterable[Limit]) -> str:
    return ";".join([f"{each.size},{each.per or ''},{_UNSAFE.sub(_percent_encoded, each.id)}" for each in limits])


class Header(NamedTuple):
    """`lane` is a lane's id. `limits` is what `limits_text` gives."""

    token: str = ""
    jid: str = ""
    lane: str = ""
    flags: str = ""
    limits: str = ""

    @classmethod
    def read(cls, text: str | None) -> "Header | None":
        parts = _PARTS.fullmatch(text or "")
        return cls(parts[1], unquote(parts[2]), parts[3], parts[4], parts[5]) if parts else None

    def written(self) -> str:
        return f"{self.token}|{_UNSAFE.sub(_percent_encoded, self.jid)}|{self.lane}|{self.flags}|{self.limits}"

    def limit_ids(self, *, of_rates: bool) -> list[str]:
        return [unquote(limit_id) for per, limit_id in _LIMIT.findall(self.limits) if bool(per) == of_rates]
