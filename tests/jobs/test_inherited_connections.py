"""No child of a master can use a connection that it has inherited. What is safe to share stays as it is."""

import socket
import ssl
import subprocess
import threading

import pytest

from harness.fleet import COMMAND
from harness.waiting import wait_for

KINDS = {"one at a time": (), "many": ("--threads", 2, "--coroutines", 2)}
ASKING = """
import socket, ssl

def ask(connection):
    try:
        connection.sendall(b"ping")
        return connection.recv(100).decode() or "dead"
    except OSError:
        return "dead"
"""


class Echo:
    """A server that sends back what it gets, and keeps what came on each connection."""

    def __init__(self, listener):
        self.listener, self.address, self.heard = listener, listener.getsockname(), []
        self.name = self.address if isinstance(self.address, str) else "{}:{}".format(*self.address)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        try:
            while True:
                threading.Thread(target=self._serve, args=self.listener.accept()[:1], daemon=True).start()
        except OSError:
            pass

    def _serve(self, connection):
        self.heard.append(heard := bytearray())
        with connection:
            try:
                while data := connection.recv(65536):
                    heard += data
                    if data == b"ping":
                        connection.sendall(data)
            except OSError:
                pass

    def has_heard(self, text):
        return any(text in each for each in self.heard)


@pytest.fixture
def echo(tmp_path, tmp_path_factory):
    listeners = []

    def start(kind="tcp"):
        if kind == "unix":
            listener = socket.create_server(str(tmp_path_factory.mktemp("s") / "s"), family=socket.AF_UNIX)
        else:
            listener = socket.create_server(("127.0.0.1", 0))
        if kind == "tls":
            request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=echo"
            subprocess.run([*request.split(), "-keyout", "key", "-out", "crt"], cwd=tmp_path, check=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / "crt", tmp_path / "key")
            listener = context.wrap_socket(listener, server_side=True)
        listeners.append(listener)
        return Echo(listener)

    yield start
    for listener in listeners:
        listener.close()


def warnings_in(master):
    return [line for line in master.log.splitlines() if "WARNING" in line]


def define_for_master(project, at_import, source=""):
    """The test's own import of the app opens nothing."""
    indented = "".join(f"    {line.strip()}\n" for line in at_import.splitlines())
    return project.define(f"{ASKING}\nif 'REDIS_URL' in os.environ:\n{indented}\n{source}")


ASKS_ALL = """
@app.job
def asks():
    note("answers", [ask(each) for each in connections])
"""


@pytest.mark.parametrize("flags", KINDS.values(), ids=KINDS)
def test_every_worker_finds_a_connection_dead_and_the_master_keeps_it(project, echo, flags):
    tcp, unix, tls, of_hook = echo(), echo("unix"), echo("tls"), echo()
    at_import = f"""
        connections = [socket.create_connection({tcp.address}), socket.socket(socket.AF_UNIX)]
        connections[1].connect({unix.address!r})
        connections.append(ssl._create_unverified_context().wrap_socket(socket.create_connection({tls.address})))
        connections.append(connections[0].dup())
        app.before_fork(lambda: len(connections) > 4 or connections.append(socket.create_connection({of_hook.address})))
        app.before_fork(lambda: note("in master", [ask(each) for each in connections]))
        app.on_worker_stop(lambda: [each.shutdown(socket.SHUT_RDWR) for each in connections[:2]])
    """
    jobs = define_for_master(project, at_import, ASKS_ALL)
    jobs.asks.enqueue_many([()] * 3)
    master = project.burst("--max-jobs", 1, *flags)
    assert project.values("answers") == [["dead"] * 5] * 3
    assert len({each["pid"] for each in project.events("answers")}) == 3
    assert {tuple(each) for each in project.values("in master")} == {("ping",) * 5}
    named = [line.split("A connection to ")[1].split()[0] for line in warnings_in(master) if "--max-jobs" not in line]
    assert named == sorted(each.name for each in (tcp, unix, tls, of_hook))


def test_it_needs_no_list_of_the_open_descriptors(project, echo):
    at_import = f"""
        connections = [socket.create_connection({echo().address})]
        listdir = os.listdir
        os.listdir = lambda path=".": listdir(HERE / "missing" if str(path).endswith("/fd") else path)
    """
    define_for_master(project, at_import, ASKS_ALL).asks.enqueue()
    project.burst()
    assert project.values("answers") == [["dead"]]


def test_no_other_child_can_use_one_either(project, echo):
    at_import = f"""
        database = socket.create_connection({echo().address})
        from forkfetch.logs import logger
        app.configure(credentials=lambda: note(logger.role, ask(database)) or ("default", "any"))
    """
    define_for_master(project, at_import)
    project.start()
    assert project.wait_for("housekeeper")[0]["value"] == "dead"
    assert set(project.values("master")) == {"ping"}


def test_what_is_safe_to_share_or_is_the_workers_own_still_works_with_no_warning(project, echo):
    server = echo()
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        statsd.settimeout(30)
        at_import = f"""
            import redis
            metrics, pair = socket.socket(type=socket.SOCK_DGRAM), socket.socketpair()
            metrics.connect({statsd.getsockname()})
            listener, own = socket.create_server(("127.0.0.1", 0)), []
            app.before_fork(socket.create_connection({server.address}).close)
            os.register_at_fork(after_in_child=lambda: own.append(socket.create_connection({server.address})))
            cache = redis.Redis.from_url(os.environ["REDIS_URL"])
            cache.ping(), quick.enqueue()
        """
        source = """
@app.job(retries=0)
def uses():
    metrics.send(b"jobs:1|c"), pair[0].send(b"paired"), noop.enqueue()
    with socket.create_connection(listener.getsockname()), listener.accept()[0]:
        note("used", [pair[1].recv(100).decode(), ask(own[0]), cache.ping()])
"""
        define_for_master(project, at_import, source).uses.enqueue()
        assert warnings_in(project.burst()) == []
        assert statsd.recv(100) == b"jobs:1|c"
    assert project.values("used") == [["paired", "ping", True]]


def test_a_default_timeout_changes_no_socket_of_the_masters(project, echo):
    at_import = f"""
        database = socket.create_connection({echo().address})
        socket.setdefaulttimeout(30)
        app.before_fork(lambda: note("blocks", os.get_blocking(database.fileno())))
    """
    define_for_master(project, at_import)
    project.burst(workers=2)
    assert set(project.values("blocks")) == {True}


def test_clients_that_connect_again_give_each_job_its_own_answer(project):
    at_import = """
        import multiprocessing, redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
        cache = redis.Redis.from_url(os.environ["REDIS_URL"], single_connection_client=True)
        cache.connection.retry = Retry(NoBackoff(), 1)
        manager = multiprocessing.get_context("fork").Manager()
        shared = manager.dict({n: n for n in range(60)})
        cache.ping(), len(shared)
    """
    source = """
@app.job(retries=0)
def asks(n):
    note("answer", [n, int(cache.echo(n)), shared[n]])
    time.sleep(0.005)
"""
    define_for_master(project, at_import, source).asks.enqueue_many((n,) for n in range(60))
    project.burst(workers=3)
    assert sorted(project.values("answer")) == [[n] * 3 for n in range(60)]


HANDLERS = {
    "socket": ("tcp", "handler = SocketHandler(*address)"),
    "syslog": ("tcp", "handler = SysLogHandler(address, socktype=socket.SOCK_STREAM)"),
    "stream": ("tcp", "handler = logging.StreamHandler(socket.create_connection(address).makefile('w'))"),
    "behind a queue": (
        "tcp",
        "handler = QueueHandler(queue.Queue())\n"
        "QueueListener(handler.queue, SysLogHandler(address, socktype=socket.SOCK_STREAM)).start()",
    ),
    "TLS": (
        "tls",
        "handler = SocketHandler(*address)\n"
        "handler.makeSocket = lambda: ssl._create_unverified_context().wrap_socket(socket.create_connection(address))",
    ),
}


@pytest.mark.parametrize(("kind", "set_up"), HANDLERS.values(), ids=HANDLERS)
def test_a_log_handlers_connection_loses_no_line(project, echo, kind, set_up):
    server = echo(kind)
    at_import = f"""
        import logging, queue
        from logging.handlers import *
        address = {server.address}
        {set_up}
        logging.root.addHandler(handler)
        app.on_worker_start(lambda: logging.error("from a worker"))
    """
    define_for_master(project, at_import).noop.enqueue()
    project.burst()
    wait_for(lambda: server.has_heard(b"from a worker"), "the worker's line", timeout=10)


def test_standard_streams_that_are_sockets_stay_open(project, echo):
    server = echo("unix")
    project.define("app.on_worker_start(lambda: print('from a worker'))").noop.enqueue()
    with socket.socket(socket.AF_UNIX) as journal:
        journal.connect(server.address)
        command = [COMMAND, "--burst", "--workers", "1", "--log-level", "debug", "jobs"]
        environment = project.environment()
        subprocess.run(command, cwd=project.folder, env=environment, stdout=journal, stderr=journal, timeout=60)
    wait_for(lambda: server.has_heard(b"from a worker") and server.has_heard(b"done in"), "its lines", timeout=10)
    assert not server.has_heard(b"WARNING")
