"""A throwaway primary and replica, watched by Sentinels."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import redis

from harness.proxy import Proxy
from harness.servers import RedisServer, server_binary
from harness.waiting import wait_for

SERVICE = "jobs"
# The user that Redis's Sentinel manual gives to clients. It may not subscribe.
RESTRICTED_USER = (
    "user restricted on >secret -@all +auth +client|getname +client|id +client|setname +command +hello +ping +role "
    "+sentinel|get-master-addr-by-name +sentinel|master +sentinel|myid +sentinel|replicas +sentinel|sentinels"
)


class Sentinel(RedisServer):
    def __init__(self, folder: Path, *configuration: str) -> None:
        super().__init__(folder)
        (folder / "sentinel.conf").write_text("\n".join(["bind 127.0.0.1", f"port {self.port}", *configuration, ""]))

    def command(self) -> list[str]:
        return [server_binary(), str(self.folder / "sentinel.conf"), "--sentinel"]


class SentinelGroup:
    """`options` are for both servers. The replica follows through the proxy `replication`, so that it can lag."""

    namespace = ""

    def __init__(self, folder: Path, *options: str, sentinels: int = 3, down_after: float = 1) -> None:
        self.folder = folder
        self.options = ("--repl-diskless-sync-delay", "0", *options)
        self.count = sentinels
        self.down_after = down_after
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "SentinelGroup":
        with self._cleanup:
            start = self._cleanup.enter_context
            self.primary = start(RedisServer(self.folder / "primary", *self.options))
            self.replication = start(Proxy(self.primary.port))
            following = "--replicaof", "127.0.0.1", str(self.replication.port)
            self.replica = start(RedisServer(self.folder / "replica", *self.options, *following))
            with self.primary.client() as primary:
                wait_for(lambda: primary.info("replication").get("slave0", {}).get("state") == "online", "the replica")
            configuration = (
                f"sentinel monitor {SERVICE} 127.0.0.1 {self.primary.port} {self.count // 2 + 1}",
                f"sentinel down-after-milliseconds {SERVICE} {self.down_after * 1000:.0f}",
                f"sentinel failover-timeout {SERVICE} 30000",
                RESTRICTED_USER,
            )
            self.sentinels = [start(Sentinel(self.folder / f"sentinel-{n}", *configuration)) for n in range(self.count)]
            self._wait_until_ready()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _wait_until_ready(self) -> None:
        wait_for(lambda: all(map(self._is_ready, self.sentinels)), "the Sentinels to know everyone")

    def _is_ready(self, sentinel: Sentinel) -> bool:
        with sentinel.client() as client:
            linked = any(replica.get("master-link-status") == "ok" for replica in client.sentinel_slaves(SERVICE))
            return linked and len(client.sentinel_sentinels(SERVICE)) == self.count - 1

    @property
    def url(self) -> str:
        return f"redis+sentinel://{','.join(f'127.0.0.1:{each.port}' for each in self.sentinels)}/{SERVICE}"

    @property
    def restricted_url(self) -> str:
        return f"{self.url}?sentinel_username=restricted&sentinel_password=secret"

    def restart_sentinels(self) -> None:
        """One after another, as in an upgrade."""
        for sentinel in self.sentinels:
            sentinel.restart()
        self._wait_until_ready()

    def replica_client(self) -> redis.Redis:
        return self.replica.client()

    @contextlib.contextmanager
    def stalled_replication(self) -> Iterator[None]:
        """What the primary writes meanwhile never arrives."""
        self.replication.silence()
        yield
        self.replication.cut()
        self.replication.restore()

    def ask_for_failover(self) -> None:
        with self.sentinels[0].client() as client:
            client.execute_command("SENTINEL", "FAILOVER", SERVICE)

    def has_failed_over(self) -> bool:
        with self.sentinels[0].client() as client:
            return bool(client.sentinel_get_master_addr_by_name(SERVICE)[1] == self.replica.port)
