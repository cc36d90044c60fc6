"""What a fetched job needs before it may start: its lock, its permits, and its turn as the suspect."""

from forkfetch.api.context import JobContext
from forkfetch.api.definition import Definition
from forkfetch.api.rules import limit_for, lock_for
from forkfetch.encoding.payloads import Payload, new_jid
from forkfetch.runtime import policy
from forkfetch.store.limits import Limit, Start, suspect_limit
from forkfetch.store.places import Place


class Admission:
    """Key functions run in here, so building one can raise whatever they do."""

    def __init__(
        self, job: Payload, described: JobContext, definition: Definition, place: Place, identity: str, max_crashes: int
    ) -> None:
        call, arguments, unique = (described.args, described.kwargs), definition.arguments, definition.unique
        self.suspect = suspect_limit(identity) if policy.is_suspect(job.crashes, max_crashes) else None
        self.exclusion = None
        if unique is not None and unique.type in ("while_executing", "until_and_while_executing"):
            self.exclusion = Limit(f"unique {lock_for(unique, arguments, call).digest}", 1)
        # Only a newcomer is a duplicate. One that was let in before waits its turn.
        newcomer = not (job.attempt > 1 or job.crashes or job.get("resumed", bool) or "waiting_on" in job.fields)
        self.on_conflict = unique.on_conflict if unique and unique.type == "while_executing" and newcomer else None

        limits = [limit for limit in (self.exclusion, self.suspect) if limit is not None]
        limits += [limit_for(rule, position, arguments, call) for position, rule in enumerate(definition.limits)]
        self.start = Start(limits, place.key, job.jid, job.name, new_jid() if limits else "")
        self.start.woken_by = job.get("waiting_on", str)
        ttl = job.get("result_ttl", float)
        self.start.result_ttl = ttl if ttl and 0 < ttl < 1e10 else definition.result_ttl
        if (lock := job.lock) and lock.type != "while_executing":
            self.start.claim = lock if lock.on_conflict == "reschedule" else None
            self.start.unlock = lock if lock.ends_at_start else None
