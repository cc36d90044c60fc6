"""URL forms, logins, TLS and hosted servers; and the servers that a master refuses at boot."""

import contextlib
import http.server
import inspect
import re
import signal
import socket
import subprocess
import tempfile
import threading
from urllib.parse import quote

import pytest
import redis

from forkfetch import App, ConfigError, EnqueueError
from forkfetch.admin import Admin
from forkfetch.errors import ForkfetchError
from forkfetch.protocol import server as checks
from forkfetch.redis import Connection, address
from forkfetch.redis.errors import Misconfigured, Unavailable, explain
from harness.fleet import COMMAND
from harness.ports import free_port
from harness.proxy import Proxy
from harness.sentinels import Sentinel
from harness.servers import RedisServer
from harness.waiting import wait_for
from tests.support.project import Project

PASSWORD = "s3#cr/e?t@p%w"
ENCODED = quote(PASSWORD, safe="")
ROUND_TRIP = """
@app.job(result_ttl=60, unique=Unique(), limits=[Concurrency(1)], retries=1, backoff=lambda *_: 0)
def double(n):
    if current_job().attempt == 1:
        raise Retry()
    return 2 * n
"""


def works_through(project, url):
    """A master, its queue watcher and housekeeper, a producer and the tool all reach Redis by `url`."""
    project.url = url
    jobs = project.define(ROUND_TRIP)
    master = project.start().wait_until_idle()
    assert jobs.double.enqueue(21).result(timeout=30) == 42
    status = project.run(COMMAND.with_name("forkfetchctl"), "status")
    assert status.returncode == 0, status.stderr
    assert master.stop() == 0
    assert "WARNING" not in master.log
    assert not shows_password(master.log + status.stdout)


def shows_password(text):
    return bool(re.search(r"s3(#|%23)|cr(/|%2F)e|t(@|%40)p", text))


def refusal(project, url):
    """The one line that a master prints, after its banner, as it refuses to start."""
    project.define()
    done = project.run(COMMAND, "--redis-url", url, "jobs")
    [line] = [line for line in done.stderr.splitlines() if " INFO " not in line]
    assert done.returncode == 2
    assert not shows_password(done.stderr)
    return line


def diagnosis(url):
    """The problems that the doctor finds, or why it could not look."""
    try:
        with Admin(url) as admin:
            return " ".join(each.message for each in admin.doctor() if each.level == "problem")
    except ForkfetchError as error:
        return str(error)


def everyone_is_told(project, url, advice):
    with pytest.raises(EnqueueError, match=r"^Nothing was enqueued") as error:
        App(redis_url=url).enqueue("any")
    for text in (str(error.value), diagnosis(url), refusal(project, url)):
        assert re.search(advice, text)
        assert not shows_password(text)


def check(url):
    with Connection(address.parse(url)) as connection:
        return checks.check(connection)


@pytest.mark.parametrize(
    ("url", "label", "options"),
    [
        ("redis://example", "redis://example/0", {"host": "example"}),
        (" REDIS://example:7000/3/\r\n", "redis://example:7000/3", {"port": 7000, "db": 3}),
        ("\ufeffredis://[::1]:7000?db=2", "redis://[::1]:7000/2", {"host": "::1", "db": 2}),
        (f"redis://me:{ENCODED}@example", "redis://example/0", {"username": "me", "password": PASSWORD}),
        (f"redis://example?password={ENCODED}", "redis://example/0", {"password": PASSWORD}),
        ("rediss://example", "rediss://example/0", {"ssl_cert_reqs": "required", "ssl_check_hostname": True}),
        ("rediss://example?ssl_cert_reqs=CERT_NONE", "rediss://example/0", {"ssl_check_hostname": False}),
        (f"unix://:{ENCODED}@/run/r.sock?db=4", "unix:///run/r.sock?db=4", {"password": PASSWORD, "db": 4}),
        (f"redis+sentinel://:{ENCODED}@a,b:1/jobs/2", "redis+sentinel://a,b:1/jobs/2", {"password": PASSWORD}),
    ],
)
def test_url_forms(url, label, options):
    parsed = address.parse(url)
    assert str(parsed) == label
    assert options.items() <= parsed.options.items()
    assert not shows_password(repr(parsed))


def test_sentinels_have_their_own_port_and_login():
    parsed = address.parse("rediss+sentinel://me:mine@a, b:1/jobs/2?sentinel_username=u&sentinel_password=theirs")
    fields = ("host", "port", "username", "password", "db", "ssl_cert_reqs")
    assert [tuple(each.options[name] for name in fields) for each in parsed.sentinels] == [
        ("a", 26379, "u", "theirs", 0, "required"),
        ("b", 1, "u", "theirs", 0, "required"),
    ]
    assert (parsed.service, parsed.options["password"], parsed.options["db"]) == ("jobs", "mine", 2)


@pytest.mark.parametrize(
    ("url", "hint"),
    [
        ("example:6379", "start it with"),
        ("http://example", "start it with"),
        ("redis://", "write it as"),
        ("redis://example/jobs", "write it as"),
        ("redis://example:port", "port"),
        *((url, "port is empty") for url in ("redis://example:/1", "redis://a:,b:1", "redis+sentinel://a:1,b:/jobs")),
        *((url, "db or .port is empty") for url in ("redis://example?db=", "unix:///r.sock?db=&password=x")),
        ("redis://example:99999", "port"),
        ("redis://[::1", "check the host"),
        ("redis://example?colour=red", "colour is unknown"),
        ("redis://example?ssl_cert_reqs=none", "need rediss://"),
        ("redis://example?socket_timeout=-1", "socket_timeout"),
        ("redis://example?socket_timeout=nan", "socket_timeout"),
        ("rediss://example?ssl_cert_reqs=maybe", "not valid"),
        ("rediss://example?ssl_ca_certs=/no/such.pem", "not a file"),
        ("unix://relative.sock", "unix:///absolute/path"),
        ("redis+sentinel://a:1", "/service"),
        ("redis+sentinel://a:1,,b:1/jobs", "write it as"),
        *((f"{scheme}://:{PASSWORD}@example/0", "percent-encode") for scheme in ("redis", "unix", "redis+sentinel")),
        ("redis://me:12#cr/e@example", "percent-encode"),
        ("redis://:[cr/e]@example", "percent-encode"),
        *((f"{scheme}://a:1,password=cr,ssl=False/0", "only hosts go") for scheme in ("redis", "redis+sentinel")),
        ("redis://a;password=cr", "only hosts go"),
        ("redis://a:1,Password=s3@cr", "only hosts go"),
        ("redis://:cr@a:1,redis://:cr@b:2", "one scheme and one login"),
        ("redis://:cr@a:1,:cr@b:2", "one scheme and one login"),
        ("redis://a:1,", "host:port,host:port"),
        ("redis://example?namespace=shop", "FORKFETCH_NAMESPACE"),
    ],
)
def test_a_malformed_url_gets_a_hint_that_shows_no_password(url, hint):
    with pytest.raises(ConfigError, match=hint) as error:
        address.parse(url)
    assert not shows_password(str(error.value))


def test_a_user_with_an_odd_password_and_no_dangerous_commands(project, server):
    project.redis.execute_command("ACL", "SETUSER", "me", "on", f">{PASSWORD}", "~*", "+@all", "-@dangerous", "-@admin")
    project.redis.config_set("requirepass", "another")
    # The options would break the wire format or resend in doubt, if they were obeyed.
    works_through(project, f"redis://me:{ENCODED}@127.0.0.1:{server.port}/3?protocol=3&decode_responses=true")
    assert project.redis.keys() == []
    assert "db3" in project.redis.info("keyspace")


def test_a_hosted_server_with_diagnostic_commands_removed(tmp_path):
    removed = ("INFO", "CONFIG", "CLIENT", "DEBUG", "KEYS", "ROLE", "HELLO", "COMMAND", "MEMORY", "SLOWLOG")
    options = [word for command in removed for word in ("--rename-command", command, "")]
    with RedisServer(tmp_path / "redis", *options) as server, Project(tmp_path, server) as project:
        works_through(project, server.url)


def test_a_unix_socket(tmp_path):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        RedisServer(tmp_path / "redis", "--unixsocket", f"{short}/r.sock") as server,
        Project(tmp_path, server) as project,
    ):
        works_through(project, f"unix://{short}/r.sock?db=1")


def openssl(words, *more):
    subprocess.run(["openssl", *words.split(), *more], check=True, capture_output=True)


def self_signed(folder, name, valid_for="IP:127.0.0.1"):
    certificate, key = folder / f"{name}.pem", folder / f"{name}-key.pem"
    request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -subj /CN={name}"
    openssl(request, "-addext", f"subjectAltName={valid_for}", "-keyout", key, "-out", certificate)
    return certificate, key


@pytest.fixture
def tls(tmp_path):
    """A project whose server also speaks TLS, with a self-signed certificate for 127.0.0.1."""
    (certificate, key), port = self_signed(tmp_path, "forkfetch"), free_port()
    options = f"--tls-port {port} --tls-auth-clients no".split()
    options += "--tls-cert-file", str(certificate), "--tls-key-file", str(key), "--tls-ca-cert-file", str(certificate)
    with RedisServer(tmp_path / "redis", *options) as server, Project(tmp_path, server) as project:
        project.tls_url, project.certificate, project.key = f"rediss://127.0.0.1:{port}", certificate, key
        yield project


@pytest.mark.long
def test_tls_with_a_ca_file_a_client_certificate_and_large_jobs(tls):
    tls.redis.config_set("tls-auth-clients", "yes")
    url = f"{tls.tls_url}?ssl_ca_certs={tls.certificate}&ssl_certfile={tls.certificate}&ssl_keyfile={tls.key}"
    works_through(tls, url)
    master = tls.start().wait_until_idle()
    sizes = [16_000, 16_384, 33_000, 2_000_000]  # Around a TLS record, and the read buffer.
    for count, size in enumerate(sizes, 1):
        tls.modules[0].quick.enqueue("x" * size)
        tls.wait_for("done", count)
    assert master.stop() == 0
    assert list(map(len, tls.values("done"))) == sizes
    assert "WARNING" not in master.log


def test_tls_is_verified_unless_that_is_switched_off(tls):
    assert "ssl_ca_certs=FILE" in refusal(tls, tls.tls_url)
    with pytest.raises(Misconfigured, match="mismatch"):
        check(f"{tls.tls_url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={tls.certificate}")
    assert check(f"{tls.tls_url}?ssl_cert_reqs=none")["tcp_port"]


def test_a_certificate_for_another_name_gets_advice_that_works(tls):
    url = f"{tls.tls_url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={tls.certificate}"
    everyone_is_told(tls, url, r"another host name.*ssl_check_hostname=false")
    assert check(f"{url}&ssl_check_hostname=false")


def test_an_expired_certificate(tls):
    expired = tls.folder / "expired.pem"
    openssl("x509 -days 0", "-in", tls.certificate, "-signkey", tls.key, "-out", expired)
    tls.redis.config_set("tls-cert-file", str(expired))
    url = f"{tls.tls_url}?ssl_ca_certs={expired}"
    wait_for(lambda: diagnosis(url), "its last second to pass")
    everyone_is_told(tls, url, r"has expired.*Renew it")


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_a_client_certificate_that_is_missing_or_wrong(tls, protocol):
    tls.redis.config_set("tls-auth-clients", "yes")
    tls.redis.config_set("tls-protocols", protocol)
    url, (certificate, key) = f"{tls.tls_url}?ssl_ca_certs={tls.certificate}", self_signed(tls.folder, "stranger")
    everyone_is_told(tls, url, r"requires a client certificate.*ssl_certfile=FILE")
    for wrong, advice in {
        f"{url}&ssl_certfile={certificate}&ssl_keyfile={key}": "does not accept the client certificate",
        f"{url}&ssl_certfile={certificate}&ssl_keyfile={tls.key}": "the key of ssl_certfile",
        f"{tls.tls_url}?ssl_ca_certs={key}": "must be PEM certificates",
        tls.tls_url.replace("rediss", "redis"): "speaks only TLS",
    }.items():
        with pytest.raises(Misconfigured, match=advice):
            check(wrong)


def test_a_plain_url_for_a_tls_port(tls):
    everyone_is_told(tls, tls.tls_url.replace("rediss://", f"redis://:{ENCODED}@"), r"speaks only TLS.*rediss")


def test_a_tls_url_for_a_plain_port_which_is_never_sent_the_password(project, server):
    project.redis.config_set("requirepass", PASSWORD)
    with Proxy(server.port) as proxy:
        leak = proxy.set_trap("lost reply", PASSWORD.encode())
        url = f"rediss://:{ENCODED}@127.0.0.1:{proxy.port}?socket_timeout=0.5"
        everyone_is_told(project, url, r"does not speak TLS.*redis in place of rediss")
        assert not leak.sprung.is_set()


def test_a_port_where_something_else_answers(project):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        everyone_is_told(project, f"redis://:{ENCODED}@127.0.0.1:{web.server_port}", r"is not Redis.*host and port")
        with pytest.raises(Misconfigured, match="is not Redis"):
            check(f"rediss://127.0.0.1:{web.server_port}?socket_timeout=0.5")
        web.shutdown()


def test_protected_mode():
    """By its words alone: a real server says them only to a client that is not on loopback."""
    said = "DENIED Redis is running in protected mode because protected mode is enabled and no password is set"
    error = explain(Exception(said), address.parse("redis://example"))
    assert isinstance(error, Misconfigured) and "requirepass" in str(error)


@pytest.mark.parametrize("trouble", ["down", "paused", "at maxclients"])
@pytest.mark.long
def test_a_redis_that_is_merely_away_is_waited_for_on_either_port(tls, trouble):
    urls = f"{tls.server.url}?socket_timeout=0.3", f"{tls.tls_url}?socket_timeout=0.3&ssl_ca_certs={tls.certificate}"
    if trouble == "at maxclients":
        tls.redis.config_set("maxclients", 1)
    elif trouble == "paused":
        tls.server.process.send_signal(signal.SIGSTOP)
    else:
        tls.server.kill()
    tls.define()
    masters = [tls.start("--redis-url", url) for url in urls]
    for url in urls:
        with pytest.raises(Unavailable):
            check(url)
    for master in masters:
        master.wait_for_log("Cannot reach Redis")
    if trouble == "at maxclients":
        tls.redis.config_set("maxclients", 100)
    elif trouble == "paused":
        tls.server.process.send_signal(signal.SIGCONT)
    else:
        tls.server.start()
    for master in masters:
        assert master.wait_until_idle().stop() == 0


def test_an_address_that_has_worked_is_not_probed(server):
    with Proxy(server.port) as proxy, Connection(address.parse(proxy.url)) as connection:
        connection.connect()
        connection.close()
        probe, handshake = proxy.set_trap("lost reply", b"PING"), proxy.set_trap("lost reply", b"CLIENT")
        with pytest.raises(Unavailable):
            connection.connect()
        assert handshake.sprung.is_set() and not probe.sprung.is_set()


def test_a_replica_is_named_as_one_and_waited_for(project, server):
    jobs = project.define()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        project.redis.replicaof(*mute.getsockname())
        master = project.start()
        master.wait_for_log("is a replica")
        with pytest.raises(EnqueueError, match=r"is a replica.*use the primary's URL"):
            jobs.quick.enqueue()
        assert "is a replica" in diagnosis(server.url)
        project.redis.replicaof("NO", "ONE")
    jobs.quick.enqueue()
    project.wait_for("done")
    assert master.stop() == 0


def test_a_raw_password_is_refused_with_a_hint(project, server):
    assert "percent-encode" in refusal(project, f"redis://:{PASSWORD}@127.0.0.1:{server.port}")


def test_a_wrong_missing_or_needless_password_is_refused(project, server):
    url = f"redis://:{ENCODED}@127.0.0.1:{server.port}"
    with pytest.raises(Misconfigured, match="did not accept the user name and password"):
        check(url)
    project.redis.config_set("requirepass", "another")
    assert "did not accept the user name and password" in refusal(project, url)
    with pytest.raises(EnqueueError, match=r"Nothing was enqueued.*did not accept"):
        App(redis_url=server.url).enqueue("any")
    with pytest.raises(Misconfigured, match="did not accept"):
        check(server.url)


def test_a_user_needs_no_right_to_manage_scripts(project, server):
    project.redis.execute_command("ACL", "SETUSER", "me", "on", ">pw", "~*", "+@all", "-script")
    project.url = server.url.replace("//", "//me:pw@")
    project.define().quick.enqueue()
    project.burst()
    assert len(project.events("done")) == 1


@pytest.mark.parametrize("rule", ["-lmove", "-eval", "-evalsha", "-select", "resetkeys"])
def test_a_user_with_too_few_rights_is_refused(project, server, rule):
    project.redis.execute_command("ACL", "SETUSER", "me", "on", ">pw", "~*", "+@all", rule)
    with pytest.raises(Misconfigured, match="needs more rights"):
        check(f"redis://me:pw@127.0.0.1:{server.port}/1")


def test_a_server_without_lmove_is_refused_as_too_old(tmp_path):
    with RedisServer(tmp_path / "redis", "--rename-command", "LMOVE", "") as old, Project(tmp_path, old) as project:
        assert "Use Redis 6.2 or later" in refusal(project, old.url)


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        *((f"{name}=3", rf"\?{name} is unknown. Take it out") for name in ("retry", "credential_provider", "anything")),
        ("ssl=true", "Start the URL with rediss://"),
        ("Socket-Timeout=3", "one of its .options is unknown"),
        ("sockettimeout=3", r"Write \?socket_timeout"),
        ("password=s3%23&cr%2Fe=t", "write its & as %26"),
        ("encoding=none&client_name=a", "has a value that cannot be used"),
        ("socket_read_size=-1", "has a value that cannot be used|not valid"),
    ],
)
def test_an_option_that_cannot_work_gets_one_line(server, query, advice):
    with pytest.raises(ForkfetchError, match=advice) as error:
        App(redis_url=f"{server.url}?{query}").enqueue("any")
    assert not shows_password(str(error.value))


@pytest.mark.filterwarnings("ignore:.*deprecated usage of input argument")
def test_no_option_that_redis_py_knows_gives_a_traceback(server):
    kinds = (
        redis.connection.AbstractConnection,
        redis.Connection,
        redis.SSLConnection,
        redis.ConnectionPool,
        redis.Redis,
    )
    for name in {name for kind in kinds for name in inspect.signature(kind.__init__).parameters} - {"host", "port"}:
        for value in ("3", "x"):
            with contextlib.suppress(ForkfetchError), Admin(f"{server.url}?{name}={value}") as admin:
                assert admin.status().dead == 0


def test_data_of_a_newer_format_is_refused_and_left_alone(project, server):
    project.redis.set("forkfetch:format", 4)
    assert "Upgrade forkfetch" in refusal(project, server.url)
    with pytest.raises(EnqueueError, match="Upgrade forkfetch"):
        project.modules[0].noop.enqueue()
    assert project.redis.keys() == [b"forkfetch:format"]


def test_the_wrong_kind_of_server_service_or_database_is_refused(tmp_path, server):
    with Sentinel(tmp_path / "sentinel") as sentinel:
        for url, hint in {
            sentinel.url: "is a Sentinel",
            f"redis+sentinel://127.0.0.1:{sentinel.port}/typo": "knows no service named 'typo'",
            f"redis+sentinel://127.0.0.1:{server.port}/jobs": "is not a Sentinel",
            f"redis://127.0.0.1:{server.port}/99": "has no such database",
        }.items():
            with pytest.raises(Misconfigured, match=hint):
                check(url)
            assert hint in diagnosis(url)


def test_a_sentinel_with_its_own_password_behind_one_that_is_down(tmp_path, project, server):
    project.redis.config_set("requirepass", PASSWORD)
    watch = f"sentinel monitor jobs 127.0.0.1 {server.port} 1", f'sentinel auth-pass jobs "{PASSWORD}"'
    down = Sentinel(tmp_path / "down").start()
    with Sentinel(tmp_path / "sentinel", "requirepass theirs", *watch) as sentinel:
        down.kill()
        with pytest.raises(Misconfigured, match=r"The Sentinel at .* sentinel_password"):
            check(f"redis+sentinel://:{ENCODED}@127.0.0.1:{sentinel.port}/jobs")
        hosts = f"127.0.0.1:{down.port},127.0.0.1:{sentinel.port}"
        works_through(project, f"redis+sentinel://:{ENCODED}@{hosts}/jobs/2?sentinel_password=theirs")


def test_an_eviction_policy_gets_a_warning_and_no_refusal(project):
    project.redis.config_set("maxmemory-policy", "allkeys-lru")
    project.define().quick.enqueue("a")
    assert "may DELETE JOBS" in project.burst().log
    assert project.values("done") == ["a"]
