"""Finding a namespace's primary, and what is refused on a Cluster."""

from dataclasses import replace

import pytest

from forkfetch import App, ConfigError, EnqueueError
from forkfetch.protocol.keys import Keys
from forkfetch.protocol.server import _try_scripts_and_lmove
from forkfetch.redis import Connection, address
from forkfetch.redis.errors import Misconfigured
from harness.cluster import SLOTS, Cluster, InCluster
from harness.ports import free_port
from harness.servers import RedisServer
from tests.cluster.secure import SecureCluster
from tests.redis.every_feature import use_every_feature
from tests.redis.test_connecting import everyone_is_told, self_signed
from tests.redis.test_namespaces import findings
from tests.redis.test_strict_tls import AS_IN_3_13, LENIENT, flawed_certificate
from tests.support.project import Project


@pytest.fixture
def project(tmp_path, cluster):
    with Project(tmp_path, InCluster(cluster, "shop")) as made:
        yield made


def test_any_node_will_do_and_so_will_a_list_with_a_dead_one(project, cluster):
    urls = [
        *(node.url for node in cluster.nodes),
        f"redis://127.0.0.1:{free_port()}, localhost:{cluster.nodes[0].port}/0",
    ]
    for url in urls:
        App(redis_url=url, namespace="shop").enqueue("any", args=[url])
        assert findings(url, "role", "shop") == []
    assert [job["args"] for job in project.queued()] == [[url] for url in urls]


@pytest.mark.parametrize("flags", [(), ("--threads", 3, "--coroutines", 3)])
def test_every_feature_works_for_a_user_that_has_only_the_namespace(project, cluster, flags):
    for node in cluster.nodes:
        node.ask("ACL", "SETUSER", "me", "reset", "on", ">pw", "~{shop}:*", "+@all", "-@dangerous", "-@admin")
    project.url = project.url.replace("//", "//me:pw@")
    use_every_feature(project, *flags)
    primary, slot = cluster.primary_of("shop"), cluster.slot_of("shop")
    assert primary.ask("DBSIZE") == primary.keys_in(slot) > 0
    assert [node.ask("DBSIZE") for node in cluster.other_primaries("shop")] == [0, 0]


def test_namespaces_spread_over_the_primaries_and_doctor_sees_them_all(cluster):
    names = cluster.namespace_for_each_primary()
    for name in names.values():
        App(redis_url=cluster.nodes[0].url, namespace=name).enqueue("any")
    assert len(names) == 3
    for node, name in names.items():
        assert sorted(node.ask("KEYS", "*")) == [f"{{{name}}}:{key}".encode() for key in ("queue:default", "queues")]
    found = [message.split("'")[1] for _, message in findings(cluster.url, "namespaces", "shop")]
    assert found == sorted(names.values())


def test_no_namespace_is_refused_by_every_node(project, cluster):
    project.namespace = ""
    everyone_is_told(project, project.url, r"is a Redis Cluster\. .* give the app a namespace")
    for node in cluster.nodes:
        with pytest.raises(EnqueueError, match=r"^Nothing was enqueued.*give the app a namespace"):
            App(redis_url=node.url).enqueue("any")
        assert node.ask("DBSIZE") == 0
    with pytest.raises(ConfigError, match="give the app a namespace"):
        App(redis_url=cluster.url).enqueue("any")


def test_no_namespace_is_refused_where_one_node_has_every_slot(tmp_path):
    with Cluster(tmp_path, primaries=1, replicas=False) as single:
        with pytest.raises(EnqueueError, match=r"^Nothing was enqueued.*give the app a namespace"):
            App(redis_url=single.url).enqueue("any")
        assert single.nodes[0].ask("DBSIZE") == 0


def test_a_database_number_is_refused(project, monkeypatch):
    monkeypatch.setenv("FORKFETCH_NAMESPACE", "shop")
    everyone_is_told(project, project.url.removesuffix("0") + "2", "has only database 0. Take the number out")


def test_a_wrong_password_is_refused(project, monkeypatch):
    monkeypatch.setenv("FORKFETCH_NAMESPACE", "shop")
    everyone_is_told(project, project.server.cluster.url.replace("//", "//nobody:wrong@"), "did not accept the user")


def test_several_servers_that_are_no_cluster_are_refused(tmp_path):
    with RedisServer(tmp_path / "redis") as alone, pytest.raises(EnqueueError, match="is not in a Redis Cluster"):
        App(redis_url=f"redis://127.0.0.1:{alone.port},127.0.0.1:{free_port()}", namespace="shop").enqueue("any")


def test_a_node_that_does_not_know_its_own_host(project, cluster):
    was = cluster.nodes[0].ask("CONFIG", "GET", "cluster-preferred-endpoint-type")  # Redis 6.2 always names one.
    try:
        for node in cluster.nodes if was else ():
            node.ask("CONFIG", "SET", was[0], "unknown-endpoint")
        App(redis_url=project.url, namespace="shop").enqueue("any")
    finally:
        for node in cluster.nodes if was else ():
            node.ask("CONFIG", "SET", *was)
    assert len(project.queued()) == 1


def test_tls_where_nodes_are_named_by_address_and_certified_by_the_urls_name(tmp_path):
    certificate, key = self_signed(tmp_path, "nodes", "DNS:localhost")
    with SecureCluster(tmp_path / "cluster", certificate, key) as secure:
        options = f"ssl_ca_certs={certificate}"
        [other] = secure.other_primaries("shop")
        App(redis_url=f"rediss://localhost:{other.port}?{options}", namespace="shop").enqueue("any")
        assert secure.primary_of("shop").ask("LLEN", "{shop}:queue:default") == 1
        with pytest.raises(EnqueueError, match="for another host name"):
            App(redis_url=f"rediss://127.0.0.1:{other.port}?{options}", namespace="shop").enqueue("any")


def test_lenient_verification_applies_to_the_node_that_the_url_does_not_name(tmp_path):
    authority, certificate, key = flawed_certificate(tmp_path, "DNS:localhost")
    with SecureCluster(tmp_path / "cluster", certificate, key, authority) as secure:
        url = f"rediss://localhost:{secure.other_primaries('shop')[0].port}?ssl_ca_certs={authority}{AS_IN_3_13}"
        with pytest.raises(EnqueueError, match=LENIENT):
            App(redis_url=url, namespace="shop").enqueue("any")
        App(redis_url=f"{url}&{LENIENT}", namespace="shop").enqueue("any")
        assert secure.primary_of("shop").ask("LLEN", "{shop}:queue:default") == 1
        [(_, finding)] = findings(f"{url}&{LENIENT}", "namespaces", "blog")  # It scans each primary.
        assert "'shop' has 1 job" in finding


def test_doctor_names_a_primary_that_it_cannot_scan_and_checks_the_rest(cluster):
    names = cluster.namespace_for_each_primary()
    down, up = cluster.other_primaries("shop")
    App(redis_url=up.url, namespace=names[up]).enqueue("any")
    down.kill()
    first, second = (text for _, text in findings(up.url, "namespaces", "shop"))
    assert f"127.0.0.1:{down.port} could not be checked" in first and f"{names[up]!r} has 1 job" in second


def test_a_primary_that_lacks_the_user_is_named(project, cluster):
    cluster.other_primaries("shop")[0].ask("ACL", "SETUSER", "local", "on", ">pw", "~*", "+@all")
    url = project.url.replace("//", "//local:pw@") + "?socket_timeout=0.5"
    with pytest.raises(EnqueueError, match=f"^Nothing was.*:{cluster.primary_of('shop').port} refused the login"):
        App(redis_url=url, namespace="shop").enqueue("any")


def test_the_boot_check_names_scripts_that_may_not_use_undeclared_keys(cluster):
    """With no hash tag, a Cluster is such a server."""

    def slot(key):
        return cluster.nodes[0].ask("CLUSTER", "KEYSLOT", key)

    candidates = (Keys(f"{number}:") for number in range(100))
    keys = next(each for each in candidates if abs(slot(each.nothing) - slot(each.format)) > SLOTS / 2)
    refused = pytest.raises(Misconfigured, match=r"cannot use a key that they do not declare .* On Dragonfly")
    with Connection(replace(address.parse(cluster.url).within("shop"), keys=keys)) as connection, refused:
        _try_scripts_and_lmove(connection)
