"""What a queue, or a limit's waiters, should be: lanes that go by priority and take turns."""

from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.payloads import Payload

PLAIN = Lane()


class Lanes:
    """Each lane has its next entry first. Those in `first` were given a turn back, and go before those in `rest`."""

    def __init__(self, text_of=lambda entry: entry):
        self.text_of, self.entries, self.first, self.rest = text_of, {}, [], []

    def __bool__(self):
        return bool(self.entries)

    @property
    def has_lanes(self):
        return bool(self.entries.keys() - {PLAIN})

    def add(self, entry, *, front=False, keeps_turn=False):
        lane = Payload(self.text_of(entry)).lane
        if lane != PLAIN and keeps_turn and lane not in self.first:
            self._leave(lane)
            self.first.append(lane)
        elif lane != PLAIN and lane not in self.entries:
            self.rest.append(lane)
        entries = self.entries.setdefault(lane, [])
        entries.insert(0 if front else len(entries), entry)
        return entries

    def take(self, most):
        if self.has_lanes and PLAIN in self.entries and PLAIN not in self.rest:
            self.rest.append(PLAIN)
        taken = []
        while self.entries and len(taken) < most:
            lane = next(iter(self.turns()), PLAIN)
            taken.append(self.entries[lane].pop(0))
            self._leave(lane)
            if self.entries[lane]:
                self.rest.append(lane)
            else:
                del self.entries[lane]
        if not self.has_lanes:
            self._leave(PLAIN)
        return taken

    def turns(self):
        return sorted([*self.first, *self.rest], key=lambda lane: -lane.priority)

    def texts(self):
        return {lane.id: [self.text_of(entry) for entry in entries] for lane, entries in self.entries.items()}

    def _leave(self, lane):
        self.first, self.rest = ([each for each in turns if each != lane] for turns in (self.first, self.rest))
