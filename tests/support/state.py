"""Locks, waiters and due times, read and set straight in Redis."""


def locks(project):
    """The holders' jids. The index must name exactly the locks that exist."""
    with project.redis.pipeline() as step:
        held, indexed = step.keys("forkfetch:lock:*").zrange("forkfetch:locks", 0, -1).execute()
    assert sorted(key.rpartition(b":")[2] for key in held) == sorted(indexed)
    return [jid.decode() for key in held if (jid := project.redis.hget(key, "jid"))]


def waiting(project):
    return int(project.redis.hget("forkfetch:waiting-counts", "default") or 0)


def make_due(project, key):
    project.redis.zadd(key, dict.fromkeys(project.redis.zrange(key, 0, -1), 0))


def schedule_in_code(name, expression, tz="UTC"):
    """The key of its record."""
    return f"forkfetch:schedule:{name}\n{expression}\n{tz}"
