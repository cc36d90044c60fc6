"""What a queue, or a limit's waiters, should be: lanes that go by priority and take turns."""

from functools import lru_cache

from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.payloads import Payload

PLAIN = Lane()


@lru_cache(maxsize=4096)
def lane_of(text):
    return Payload(text).lane


class Lanes:
    """Each lane has its next entry first. Those in `first` were given a turn back, and go before those in `rest`."""

    def __init__(self, text_of=lambda entry: entry):
        self.text_of, self.entries, self.first, self.rest = text_of, {}, [], []

    def __bool__(self):
        return bool(self.entries)

    def __iter__(self):
        return (self.text_of(entry) for entries in self.entries.values() for entry in entries)

    @property
    def has_lanes(self):
        return bool(self.entries.keys() - {PLAIN})

    def add(self, entry, *, front=False, keeps_turn=False):
        lane = lane_of(self.text_of(entry))
        if lane != PLAIN and keeps_turn and lane not in self.first:
            self._leave(lane)
            self.first.append(lane)
        elif lane != PLAIN and lane not in self.entries:
            self.rest.append(lane)
        entries = self.entries.setdefault(lane, [])
        entries.insert(0 if front else len(entries), entry)
        return entries

    def remove(self, text):
        """The plain lane keeps its turn, even if that leaves it empty."""
        lane = lane_of(text)
        self.entries[lane] = [entry for entry in self.entries[lane] if self.text_of(entry) != text]
        if not self.entries[lane]:
            del self.entries[lane]
            if lane != PLAIN:
                self._leave(lane)
        if not self.has_lanes:
            self._leave(PLAIN)

    def peek(self):
        """The entry whose turn is next. An empty lane loses its turn."""
        if self.has_lanes and PLAIN in self.entries and PLAIN not in self.rest:
            self.rest.append(PLAIN)
        while (lane := next(iter(self.turns()), PLAIN)) not in self.entries:
            self._leave(lane)
        return self.entries[lane][0]

    def take(self, turns, fits=lambda entry: True):
        """An empty lane's turn is spent on nothing. It stops at an entry that does not fit."""
        if self.has_lanes and PLAIN in self.entries and PLAIN not in self.rest:
            self.rest.append(PLAIN)
        taken = []
        for _ in range(turns):
            lane = next(iter(self.turns()), PLAIN)
            if entries := self.entries.get(lane):
                if not fits(entries[0]):
                    break
                taken.append(entries.pop(0))
            self._leave(lane)
            if entries:
                self.rest.append(lane)
            else:
                self.entries.pop(lane, None)
        if not self.has_lanes:
            self._leave(PLAIN)
        return taken

    def turns(self):
        return sorted([*self.first, *self.rest], key=lambda lane: -lane.priority)

    def texts(self):
        return {lane.id: [self.text_of(entry) for entry in entries] for lane, entries in self.entries.items()}

    def _leave(self, lane):
        self.first, self.rest = ([each for each in turns if each != lane] for turns in (self.first, self.rest))
