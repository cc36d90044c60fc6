"""Which rows a page shows: its filters, and its place in the list."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from forkfetch.admin import paging
from forkfetch.admin.filters import Filter
from forkfetch.admin.job_info import STATES, State

ROWS = 50

_RECOVERING = "recovering"
_FILTERS = ("search", "name", "queue", "error_class", "fair_key", "priority", "batch")
_FIRST = "0"
_LONGEST_TRAIL = 1500


def number(text: str, what: str) -> int:
    if not (text.removeprefix("-").isdecimal() and len(text) < 15):
        raise ValueError(f"{text[:40]!r} is not {what}.")
    return int(text)


def position(text: str) -> int:
    if (found := number(text, "a position in a list")) < 0:
        raise ValueError(f"{found} is not a position in a list.")
    return found


@dataclass(frozen=True)
class View:
    """A list of jobs. `name` is a state, or "recovering". `filters` are as the address has them."""

    name: str
    filters: dict[str, str]

    @classmethod
    def of(cls, name: str, query: QueryParams) -> "View":
        if name not in (*STATES, _RECOVERING):
            raise HTTPException(404, f"A job's state is one of {', '.join(STATES)}.")
        given = {each: query.get(each, "").strip() for each in _FILTERS}
        return cls(name, {each: value for each, value in given.items() if value})

    @property
    def state(self) -> State:
        return "running" if self.name == _RECOVERING else cast(State, self.name)

    @cached_property
    def wanted(self) -> Filter:
        given: dict[str, Any] = dict(self.filters)
        if "priority" in given:
            given["priority"] = number(given["priority"], "a priority")
        return Filter(text=given.pop("search", None), awaits_recovery=self.name == _RECOVERING, **given)


@dataclass(frozen=True)
class Pager:
    """A cursor only leads forward. So the address also has a `trail` of those of the last few pages, and the first."""

    at: str
    trail: tuple[str, ...]

    @classmethod
    def of(cls, query: QueryParams) -> "Pager":
        return cls(query.get("at", ""), tuple(filter(None, query.get("trail", "").split("."))))

    def cursor(self, kind: Any) -> Any:
        return paging.from_text(self.at, kind) if self.at else None

    def to_next(self, cursor: object) -> dict[str, str] | None:
        """These three give what changes in the address."""
        if cursor is None:
            return None
        trail = [*self.trail, self.at] if self.trail else [_FIRST]
        while len(trail) > 1 and sum(map(len, trail)) > _LONGEST_TRAIL:
            del trail[1]
        return self.search_on(cursor) | {"trail": ".".join(trail)}

    def to_previous(self) -> dict[str, str] | None:
        if not self.trail:
            return None
        return {"at": self.trail[-1] if self.trail[1:] else "", "trail": ".".join(self.trail[:-1]), "offset": ""}

    def search_on(self, cursor: object) -> dict[str, str]:
        return {"at": cursor if isinstance(cursor, str) else paging.as_text(cursor), "offset": ""}

    def slice(self, rows: list[Any]) -> tuple[list[Any], int | None]:
        """For a list that is read whole. Gives this page of it, and the next cursor."""
        first = max(self.cursor(int) or 0, 0)
        return rows[first : first + ROWS], first + ROWS if rows[first + ROWS :] else None
