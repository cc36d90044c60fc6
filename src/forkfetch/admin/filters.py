"""Which jobs are wanted, and where in a job some text was found."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args
from urllib.parse import quote

import msgspec

from forkfetch.admin import formatting
from forkfetch.admin.job_info import NO_JID, UNREADABLE, JobInfo
from forkfetch.protocol.browsing import Needles
from forkfetch.protocol.lane_ids import Lane, shortened

Part = Literal["name", "arguments", "meta", "error", "traceback"]
PARTS: tuple[Part, ...] = get_args(Part)
NO_ERROR = "(none)"  # The error class of a job that has not failed.

_TEXT_OF: dict[Part, Callable[[JobInfo], str]] = {
    "name": lambda job: job.name,
    "arguments": formatting.arguments,
    "meta": formatting.meta,
    "error": formatting.error,
    "traceback": lambda job: job.traceback or "",
}
_IN_ANY_CASE = ("name", "search", "text", "error_class")


class Match(NamedTuple):
    part: Part
    before: str
    text: str
    after: str


def _unescaped(text: str) -> list[str]:
    """What the strings in some JSON say without its escapes."""
    strings = []
    for literal in formatting.JSON_STRING.findall(text) if "\\" in text else ():
        with suppress(ValueError):
            strings.append(msgspec.json.decode(literal))
    return strings


def _whole_payload(job: JobInfo) -> str:
    text = f"{job.raw.decode(errors='replace')}\n{formatting.arguments(job)}"
    return "\n".join([text, formatting.error(job), *(_unescaped(text) if job.name != UNREADABLE else ())])


def needle_in(phrase: str) -> str:
    """Text that holds however its JSON is escaped."""
    return max(map(str.strip, re.findall(r"[A-Za-z0-9_. -]+", phrase)), key=len, default="").lower()


@dataclass(frozen=True)
class Filter:
    """Letter case counts only in a queue, a key or a batch. Of the jobs that `jids` admits, lookup.py chooses.

    `search` looks in the whole payload, and `text` in the parts that `within` names.
    """

    queue: str | None = None
    name: str | None = None
    search: str | None = None
    jids: frozenset[str] | None = None
    fair_key: str | None = None
    text: str | None = None
    within: tuple[Part, ...] = PARTS
    error_class: str | None = None
    batch: str | None = None
    priority: int | None = None
    awaits_recovery: bool = False

    def __post_init__(self) -> None:
        for field in (*_IN_ANY_CASE, "queue", "fair_key", "batch"):
            if (value := getattr(self, field)) is not None:
                if not value.strip():  # As from a shell variable that is not set.
                    raise ValueError(f"The {field} to look for is empty. Leave it out to match every job.")
                object.__setattr__(self, field, value.strip().lower() if field in _IN_ANY_CASE else value.strip())
        if self.jids is not None:
            object.__setattr__(self, "jids", frozenset(jid.strip() for jid in self.jids))
        if not set(PARTS) >= set(self.within) > set():
            raise ValueError(f"within must list some of {', '.join(PARTS)}, not {self.within!r}.")
        if set(self.within) != set(PARTS) and self.text is None:
            raise ValueError("Give the text to look for in those parts, with --text or text=.")

    @cached_property
    def _lower_case_jids(self) -> frozenset[str]:
        return frozenset(jid.lower() for jid in self.jids or ())

    @cached_property
    def needles(self) -> Needles:
        """By these Redis leaves out most of the jobs that do not match. It cannot read a traceback."""
        jids = [jid for jid in self.jids or () if len(self.jids or ()) == 1 and not jid.lower().startswith(NO_JID)]
        names = (each for each in (self.name, self.error_class) if each not in (UNREADABLE, NO_ERROR))
        groups = [[needle_in(phrase)] for phrase in (*jids, self.search, *names, quote(self.batch or "")) if phrase]
        if self.text and self.text not in UNREADABLE:
            any_traceback = ["error_traceback"] if "traceback" in self.within else []
            groups.append([needle_in(self.text), *any_traceback])
        return [group for group in groups if all(group)]

    def admits_lane(self, lane: Lane) -> bool:
        has_key = self.fair_key is None or lane.key == shortened(self.fair_key)
        return has_key and self.priority in (None, lane.priority)

    def admits(self, job: JobInfo) -> bool:
        return (
            (self.queue is None or job.queue == self.queue)
            and ((self.fair_key, self.priority) == (None, None) or self.admits_lane(job._lane))
            and (self.name is None or job.name.strip().lower() == self.name)
            and (self.jids is None or job.jid.lower() in self._lower_case_jids)
            and (self.error_class is None or (job.error_class or NO_ERROR).strip().lower() == self.error_class)
            and (self.batch is None or job._batch == self.batch)
            and (self.search is None or self.search in _whole_payload(job).lower())
            and (self.text is None or self.match(job) is not None)
        )

    @cached_property
    def _text_pattern(self) -> re.Pattern[str]:
        return re.compile(re.escape(self.text or ""), re.IGNORECASE)

    @cached_property
    def _text_needle(self) -> bytes:
        return b"" if (self.text or "") in UNREADABLE else needle_in(self.text or "").encode()

    def match(self, job: JobInfo) -> Match | None:
        """The first place where the job has `text`."""
        may_be_in_payload = self._text_needle in job.raw.lower()
        for part in self.within if self.text else ():
            shown = _TEXT_OF[part](job) if may_be_in_payload or part == "traceback" else ""
            for text in (shown, *(_unescaped(shown) if part in ("arguments", "meta") else ())):
                if found := self._text_pattern.search(text):
                    return Match(part, text[: found.start()], found[0], text[found.end() :])
        return None
