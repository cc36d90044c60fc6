"""Finding out what is behind a port that takes connections and then fails them.

A reset or a silence is also what a Redis in trouble gives, so only an answer counts as proof. A probe sends PING
and nothing else: never a password.
"""

import contextlib
import socket
import ssl

import redis

from forkfetch.redis.address import Address
from forkfetch.redis.errors import Misconfigured, explain
from forkfetch.redis.memory import Endpoint

_PING = b"*1\r\n$4\r\nPING\r\n"
_REDIS_REPLIES = (b"+", b"-")
_TLS_RECORDS = (b"\x15\x03", b"\x16\x03")


def was_accepted(error: Exception) -> bool:
    """Whether redis-py got as far as a TCP connection. Its words are the same if the TLS handshake failed."""
    if "connecting to" not in str(error):
        return isinstance(error, redis.RedisError)
    cause = error.__context__
    return isinstance(cause, ssl.SSLError | ConnectionResetError | BrokenPipeError) or "handshake" in str(cause)


def _first_words(sock: socket.socket) -> bytes:
    with contextlib.suppress(ConnectionError, ssl.SSLEOFError):  # It may have said why before it hung up.
        sock.sendall(_PING)
    return sock.recv(200)


def _in_plain(endpoint: Endpoint, timeout: float) -> bytes:
    with contextlib.suppress(OSError), socket.create_connection(endpoint, timeout) as sock:
        return _first_words(sock)
    return b""


def _over_tls(address: Address, endpoint: Endpoint, timeout: float) -> bytes | ssl.SSLError | None:
    """What it said, or the alert that it sent. None if there is no sign that it speaks TLS."""
    context, options = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), address.options
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Nothing is entrusted to it.
    said = None
    try:
        if "ssl_certfile" in options:
            context.load_cert_chain(options["ssl_certfile"], options.get("ssl_keyfile"), options.get("ssl_password"))
        with (
            socket.create_connection(endpoint, timeout) as plain,
            context.wrap_socket(plain, server_hostname=endpoint.host) as sock,
        ):
            said = b""
            return _first_words(sock)
    except OSError as error:
        return error if isinstance(error, ssl.SSLError) and "_ALERT_" in str(error) else said


def _judge(address: Address, endpoint: Endpoint, said: bytes | ssl.SSLError | None) -> Misconfigured | None:
    """What was said in the way that the URL asks for."""
    if not said:
        return None
    if isinstance(said, bytes) and not said.startswith(_REDIS_REPLIES):
        return Misconfigured(
            f"What answers at {endpoint} is not Redis: it said {said[:30]!r}. Check the URL's host and port."
        )
    # Redis's other refusals may be only of the probe, which has not logged in.
    if isinstance(said, bytes) and not said.startswith(b"-DENIED"):
        return None
    error = explain(said if isinstance(said, Exception) else Exception(said.decode(errors="replace")), address)
    return error if isinstance(error, Misconfigured) else None


def _with_tls_url(address: Address, endpoint: Endpoint, timeout: float, was_silent: bool) -> Misconfigured | None:
    if not was_silent and (said := _over_tls(address, endpoint, timeout)) is not None:
        return _judge(address, endpoint, said)
    said = _in_plain(endpoint, timeout)
    # At maxclients, Redis may turn a client away before any handshake.
    if said.startswith(_TLS_RECORDS) or b"max number of clients" in said:
        return None
    if said.startswith(_REDIS_REPLIES):
        return Misconfigured(
            f"Redis at {endpoint} does not speak TLS on that port. Give its TLS port, "
            "or start the URL with redis in place of rediss and drop its ssl_ options."
        )
    return _judge(address, endpoint, said)


def _with_plain_url(address: Address, endpoint: Endpoint, timeout: float, was_silent: bool) -> Misconfigured | None:
    if not was_silent and (said := _in_plain(endpoint, timeout)) and not said.startswith(_TLS_RECORDS):
        return _judge(address, endpoint, said)
    if _over_tls(address, endpoint, timeout) is None:
        return None
    return Misconfigured(f"The server at {endpoint} speaks only TLS. Start the URL with rediss in place of redis.")


def diagnose(address: Address, endpoint: Endpoint, error: Exception, timeout: float) -> Misconfigured | None:
    """Why connecting failed with `error`, if it always will. A way that has just met silence is not tried again."""
    probe = _with_tls_url if issubclass(address.connection_class, redis.SSLConnection) else _with_plain_url
    return probe(address, endpoint, timeout, isinstance(error, redis.TimeoutError))
