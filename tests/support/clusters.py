"""Making a Cluster that one test has used fit for the next."""

import signal

_CHANGED_BY_TESTS = (
    "maxclients", "maxmemory", "maxmemory-policy", "min-replicas-to-write", "slowlog-log-slower-than", "timeout",
)  # fmt: skip


def settings_of(cluster):
    return [cluster.nodes[0].ask("CONFIG", "GET", name) for name in _CHANGED_BY_TESTS]


def reset(cluster, settings):
    for node in cluster.nodes:
        if not node.is_running:
            node.start()
        node.process.send_signal(signal.SIGCONT)
        with node.client() as client:
            client.execute_command("ACL", "SETUSER", "default", "+@all")
            for name, value in settings:
                client.config_set(name, value)
            if client.role()[0] == b"master":
                client.flushall()
            client.script_flush()
            client.config_resetstat()
    cluster.wait_until_whole()
