"""One exchange, made of what some runners have asked for."""

from forkfetch.protocol import moves
from forkfetch.protocol.exchange_many import Admit, Request, Settled
from forkfetch.protocol.limits import Start
from forkfetch.protocol.moves import Move
from forkfetch.protocol.sessions import Session
from forkfetch.worker.concurrent.runners import Runner


class Exchange:
    """`admitted` and `moved` are in the order of the reply's verdicts and answers. `removed` get neither."""

    def __init__(self, request: Request, runners: list[Runner], session: Session, recent_from: int) -> None:
        """A run whose serial is `recent_from` or more is nearer to the new end of its working list."""
        self.request, self.runners = request, runners
        self.admitted: list[Runner] = []
        self.moved: list[Runner] = []
        self.removed: list[Runner] = []
        self.payloads: list[bytes] = []
        groups: dict[tuple[str, bool], tuple[list[Runner], list[Runner]]] = {}
        for runner in runners:
            queue = runner.place.queue or ""
            if type(runner.request) is Start:
                request.admits.append(Admit(queue, session.holder(runner.row.number), runner.request))
                self.admitted.append(runner)
                self.payloads.append(runner.text or b"")
                continue
            if runner.has_permits:
                request.frees.append(session.holder(runner.row.number))
            runner.row.note_sent(request.number)
            if (key := (queue, runner.serial >= recent_from)) not in groups:
                groups[key] = [], []
            groups[key][bool(runner.done)].append(runner)
        for (queue, is_recent), (moved, removed) in groups.items():
            made = [runner.request if isinstance(runner.request, Move) else runner.endings[0] for runner in moved]
            request.settled.append(Settled(queue, is_recent, [move.how for move in made], len(removed)))
            self.payloads += moves.payloads(made) + [runner.done[0] for runner in removed]
            self.moved += moved
            self.removed += removed
