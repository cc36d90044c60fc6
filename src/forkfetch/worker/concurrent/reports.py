"""What some runners have reported, as the parts of one exchange."""

from forkfetch.protocol.exchange import Ask, Refund, Settled
from forkfetch.protocol.limits import Needs
from forkfetch.protocol.moves import Move
from forkfetch.worker.concurrent.runners import Runner


def _move_of(runner: Runner) -> Move:
    return runner.request if isinstance(runner.request, Move) else runner.endings[0]


class Reports:
    """`asking` and `moving` are in the order of the reply's verdicts and answers. `leaving` get neither."""

    def __init__(self, runners: list[Runner], number: int) -> None:
        """`number` is the exchange's."""
        self.runners = runners
        self.asking: list[Runner] = []
        self.moving: list[Runner] = []
        self.leaving: list[Runner] = []
        self.refunds: list[Refund] = []
        self.asks: list[tuple[Ask, bytes]] = []
        self.frees: list[str] = []
        by_list: dict[str, list[Runner]] = {}
        for runner in runners:
            if runner.holder and runner.has_unused_permits:
                self.refunds.append(Refund.of_fetched(runner.holder, runner.text or b""))
            elif runner.holder:
                self.frees.append(runner.holder)
            if type(runner.request) is Needs:
                self.asks.append((Ask(runner.place, f"{number}-{len(self.asks)}", runner.request), runner.text or b""))
                self.asking.append(runner)
            else:
                runner.row.note_sent(number)
                by_list.setdefault(runner.place.key, []).append(runner)
        self.settled = [self._settled(on_one_list) for on_one_list in by_list.values()]

    def _settled(self, runners: list[Runner]) -> Settled:
        moving = [runner for runner in runners if runner.request or runner.endings]
        self.moving += moving
        self.leaving += [runner for runner in runners if runner.done or runner.succeeded]
        done = [runner.done[0] for runner in runners if runner.done]
        succeeded = [runner.succeeded[0] for runner in runners if runner.succeeded]
        return Settled(runners[0].place, done, succeeded, [_move_of(runner) for runner in moving])
