"""Making a Cluster that one test has used fit for the next."""

_DEFAULTS = {"maxmemory": 0, "maxmemory-policy": "noeviction", "maxclients": 10_000, "timeout": 0}


def reset(cluster):
    for node in cluster.nodes:
        if not node.is_running:
            node.start()
        with node.client() as client:
            for name, value in _DEFAULTS.items():
                client.config_set(name, value)
            if client.role()[0] == b"master":
                client.flushall()
            client.script_flush()
            client.config_resetstat()
            client.acl_log_reset()
    cluster.wait_until_whole()
