"""Locks, records, waiters and due times, read and set straight in Redis."""


def locks(project):
    """The holders' jids. The index must name exactly the locks that exist."""
    with project.redis.pipeline() as step:
        held, indexed = step.keys("forkfetch:unique:*").zrange("forkfetch:unique-locks", 0, -1).execute()
    assert sorted(key.rpartition(b":")[2] for key in held) == sorted(indexed)
    return [lock.partition(b"\n")[2].decode() for key in held if (lock := project.redis.get(key))]


def record_states(project):
    """By jid, the state that each job's record gives."""
    records = project.redis.hgetall("forkfetch:records")
    return {jid.decode(): text.partition(b"\n")[2].split()[0].decode() for jid, text in records.items()}


def waiting(project):
    return int(project.redis.hget("forkfetch:waiting-counts", "default") or 0)


def make_due(project, key):
    project.redis.zadd(key, dict.fromkeys(project.redis.zrange(key, 0, -1), 0))


def schedule_in_code(name, expression, tz="UTC"):
    """The key of its record."""
    return f"forkfetch:schedule:{name}\n{expression}\n{tz}"
