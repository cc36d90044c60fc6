"""All of a master's workers: which to start, and which to wake."""

import selectors
from typing import TYPE_CHECKING

from forkfetch.master.children import Forker
from forkfetch.master.slices import for_a_slice
from forkfetch.master.worker_handle import WorkerHandle
from forkfetch.system.process_context import ProcessContext

if TYPE_CHECKING:
    from forkfetch.master.concurrent_workers import SuspectsHandle


class Workers:
    def __init__(self, context: ProcessContext, forker: Forker, selector: selectors.BaseSelector) -> None:
        self.context = context
        self.suspects: SuspectsHandle | None = None
        self.all: list[WorkerHandle]
        if context.settings.is_concurrent:
            from forkfetch.master import concurrent_workers as handles  # Here, to spare other masters its memory.

            *slots, last = context.shared.slots
            self.suspects = handles.SuspectsHandle(context, last, forker, selector)
            self.all = [handles.ConcurrentHandle(context, slot, forker, selector, self.suspects) for slot in slots]
            self.all.append(self.suspects)
        else:
            self.all = [WorkerHandle(context, slot, forker, selector) for slot in context.shared.slots]
        forker.close_in_child += [worker.close_channel for worker in self.all]

    def next_to_wake(self) -> WorkerHandle | None:
        """One that is watching comes last. Those that run many jobs at once take turns, or the first would get all."""
        waiting = (worker for worker in self.all if worker.wants_work)
        return min(waiting, key=lambda worker: worker.woken_at if self.suspects else worker.is_watching, default=None)

    def next_to_watch(self) -> WorkerHandle | None:
        """Not with --burst, whose end goes by idle workers holding no job."""
        worker = None if self.suspects or self.context.settings.burst else self.next_to_wake()
        return None if worker is None or worker.is_watching else worker

    def working(self) -> list[WorkerHandle]:
        return [worker for worker in self.all if worker.alive and not worker.idle]

    @property
    def has_suspects(self) -> bool:
        """Whether the worker for them is running, or about to."""
        is_quiet = self.context.shared.master_state.quiet
        return self.suspects is not None and not is_quiet and (self.suspects.alive or self.suspects.is_needed)

    @property
    def are_resting(self) -> bool:
        return not self.has_suspects and all(
            worker.idle if worker.slot.state.is_kept else not (worker.alive or worker.unsettled) for worker in self.all
        )

    def watch(self) -> float:
        """Returns when to call again."""
        soon = for_a_slice(self.all, WorkerHandle.watch)
        return min(soon, *(worker.supervised.due_at for worker in self.all))

    def start_missing(self) -> float:
        if self.suspects is not None:
            self._replace_halted()
        soon = for_a_slice((worker for worker in self.all if worker.needs_worker), lambda worker: worker.start())
        return min(soon, *(worker.supervised.due_at for worker in self.all))

    def _replace_halted(self) -> None:
        """With no slot to spare, a worker is replaced once it has left."""
        halted = [each for each in self.all if each.slot.state.is_kept and each.alive and each.slot.table.halted]
        spare = (each for each in self.all[:-1] if not (each.slot.state.is_kept or each.alive or each.unsettled))
        for old, new in zip(halted, spare, strict=False):
            old.slot.state.is_kept, new.slot.state.is_kept = False, True
