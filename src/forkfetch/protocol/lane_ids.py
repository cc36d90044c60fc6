"""A lane: the jobs of one queue that share a priority and a fair key. Its id is safe in keys, JSON and HTML."""

import re
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import quote, unquote

LOWEST_PRIORITY, HIGHEST_PRIORITY = -100, 100

_LONGEST_KEY = 100  # A longer one is cut, and ends in a hash of the whole.
_ID = re.compile(r"(-?\d{1,3}):([\w%.~-]*)", re.ASCII)


def shortened(key: str) -> str:
    if len(key) <= _LONGEST_KEY:
        return key
    return f"{key[: _LONGEST_KEY - 19]}...{blake2b(key.encode(), digest_size=8).hexdigest()}"


class Lane(NamedTuple):
    priority: int = 0
    key: str = ""

    @classmethod
    def read(cls, lane_id: str | None) -> "Lane":
        found = _ID.fullmatch(lane_id or "")
        return cls(int(found[1]), unquote(found[2])) if found else cls()

    @property
    def id(self) -> str | None:
        """None for the plain lane, which is Sidekiq's list."""
        return f"{self.priority}:{quote(shortened(self.key), safe='')}" if self.priority or self.key else None
