"""Where Redis is: a parsed URL, or the embedded server's socket."""

import difflib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

import redis
from redis.connection import Connection, UnixDomainSocketConnection, parse_url

from forkfetch.errors import ConfigError
from forkfetch.protocol.keys import Keys
from forkfetch.redis.credentials import Credentials
from forkfetch.redis.memory import Endpoint, Memory

EMBEDDED_FOLDER = ".forkfetch"
EMBEDDED_SOCKET = "redis.sock"

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_LONGEST_TIMEOUT = 86400
ENCODING_HINT = "percent-encode any of # / ? @ % [ ] in the password, as urllib.parse.quote(password, safe='') does"
_SEVERAL_HOSTS = "give a Cluster's nodes one scheme and one login, as in redis://user:password@host:port,host:port"
NAMESPACE_FIX = (
    "There the keys must share a slot, so give the app a namespace: App(namespace=...), --namespace or "
    "FORKFETCH_NAMESPACE."
)
# redis-py takes more, which have to be Python objects.
_OPTIONS = (
    "client_name", "db", "encoding", "encoding_errors", "host", "lib_name", "lib_version", "password", "path", "port",
    "sentinel_password", "sentinel_username", "socket_keepalive", "socket_read_size", "socket_timeout", "ssl_ca_certs",
    "ssl_ca_data", "ssl_ca_path", "ssl_cert_reqs", "ssl_certfile", "ssl_check_hostname", "ssl_ciphers",
    "ssl_exclude_verify_flags", "ssl_include_verify_flags", "ssl_keyfile", "ssl_min_version", "ssl_ocsp_expected_cert",
    "ssl_password", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled", "username",
)  # fmt: skip
_IN_PLACE_OF = {
    **dict.fromkeys(("ssl", "tls"), "Start the URL with rediss:// for TLS"),
    **dict.fromkeys(("namespace", "prefix"), "Use App(namespace=...), --namespace or FORKFETCH_NAMESPACE"),
}
# These would change what replies look like, or resend a command whose reply was lost.
_OVERRIDDEN = (
    "decode_responses", "health_check_interval", "legacy_responses", "max_connections", "protocol",
    "retry_on_error", "retry_on_timeout", "socket_connect_timeout", "timeout",
)  # fmt: skip


@dataclass(frozen=True)
class Address:
    """`options` are for redis-py's `connection_class`. Printing an address never shows a password."""

    label: str
    connection_class: Any = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    timeout: float = 5.0
    service: str = ""
    sentinels: list["Address"] = field(default_factory=list)  # One that fails goes to the back.
    is_sentinel: bool = False
    nodes: tuple[Endpoint, ...] = ()  # The hosts of a URL that may be a Cluster's.
    embedded: Path | None = None
    namespace: str = ""
    credentials: Credentials | None = field(default=None, repr=False)
    keys: Keys = field(default_factory=Keys, repr=False, compare=False)
    memory: Memory = field(default_factory=Memory, repr=False, compare=False)

    def __str__(self) -> str:
        return self.label

    def within(self, namespace: str) -> "Address":
        """The braces make it a hash tag, which puts all its keys in one slot of a Cluster."""
        keys = Keys(f"{{{namespace}}}:" if namespace else "")
        return replace(self, namespace=namespace, keys=keys, memory=Memory())


def no_such_database(address: Address) -> str:
    return (
        f"{address} has no such database, or is a Cluster, which has only database 0. "
        "Take the number out of the URL, and keep apps apart with a namespace."
    )


def embedded_in(folder: Path) -> Address:
    options = {"path": str(folder / EMBEDDED_SOCKET)}
    return Address(f"the embedded server in {folder}", UnixDomainSocketConnection, options, embedded=folder)


def _malformed(reason: str) -> ConfigError:
    # Any part of a malformed URL may be part of a password, so none is quoted.
    return ConfigError(f"The Redis URL is malformed: {reason}.")


def parse(url: str) -> Address:
    try:
        parts = urlsplit(url.removeprefix("\ufeff").strip())
    except ValueError:
        raise _malformed(f"check the host, and {ENCODING_HINT}") from None
    if parts.scheme not in _SCHEMES or "://" not in url:
        raise _malformed(f"start it with one of {', '.join(f'{scheme}://' for scheme in _SCHEMES)}")
    if re.search(r",\s*\w+://", url.partition("?")[0]):
        raise _malformed(_SEVERAL_HOSTS)
    if parts.scheme == "unix":
        if not parts.path or parts.netloc.rpartition("@")[2]:
            raise _malformed(f"write unix:///absolute/path, and {ENCODING_HINT}")
    elif "@" in parts.path + parts.query + parts.fragment:
        raise _malformed(ENCODING_HINT)
    _check_option_names(list(parse_qs(parts.query)))
    if re.search(r"(^|&)(db|port)=(&|$)", parts.query):  # As a template leaves it. redis-py would take the default.
        raise _malformed("its ?db or ?port is empty. Give the number, or take the option out")
    return _under_sentinel(parts) if parts.scheme.endswith("+sentinel") else _direct(parts)


def _check_option_names(names: list[str]) -> None:
    for at, name in enumerate(names):
        if name in _OPTIONS or name in _OVERRIDDEN:
            continue
        if any("password" in earlier for earlier in names[:at]) or not name.isidentifier():
            raise _malformed("one of its ?options is unknown. If that is part of a password, write its & as %26")
        meant = difflib.get_close_matches(name.lower(), _OPTIONS, n=1, cutoff=0.8)
        fix = _IN_PLACE_OF.get(name.lower(), "Take it out")
        raise _malformed(f"the option ?{name[:40]} is unknown. {f'Write ?{meant[0]}' if meant else fix}")


def _options(parts: SplitResult) -> dict[str, Any]:
    if parts.scheme != "unix" and not (parts.hostname and (parts.path.strip("/") or "0").isdecimal()):
        raise _malformed(
            "write it as redis://[user:password@]host[:port][/database number], or with host:port,host:port"
        )
    try:
        parsed = parse_url(f"{parts.scheme}://{parts.netloc}{parts.path}?{parts.query}")  # type: ignore[no-untyped-call]
    except ValueError:
        raise _malformed("its port, or the value of one of its ?options, is not valid") from None
    in_path = [] if parts.scheme == "unix" else [parts.path.strip("/")]
    databases = {each.strip().lstrip("0") for each in (*in_path, *parse_qs(parts.query).get("db", ())) if each}
    if len(databases) > 1:
        raise _malformed("it has two different database numbers. Keep one, in its path or as ?db")
    options = {name: value for name, value in parsed.items() if name not in _OVERRIDDEN}
    if parts.scheme == "rediss":
        verify = options["ssl_cert_reqs"] = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
        options["ssl_check_hostname"] = verify != "none" and options.get("ssl_check_hostname", True)
    return options


def _address(label: str, options: dict[str, Any], **extra: Any) -> Address:
    connection_class = options.pop("connection_class", Connection)
    timeout = options.pop("socket_timeout", 0) or Address.timeout
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise _malformed(f"its socket_timeout must be between 0 and {_LONGEST_TIMEOUT} seconds")
    try:
        connection_class(**options)  # Connects to nothing.
    except Exception:
        raise _malformed(
            "one of its ?options is unknown or not valid (ssl_ options need rediss://, and ssl_exclude_verify_flags "
            f"needs redis-py 7 or later, where this is {redis.__version__})"
        ) from None
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not os.path.isfile(options[name]):
            raise ConfigError(f"The Redis URL's {name} names {options[name]!r}, which is not a file.")
    return Address(label, connection_class, options, timeout, **extra)


def _for_each_host(parts: SplitResult) -> dict[str, dict[str, Any]]:
    login, at, hosts = parts.netloc.rpartition("@")
    if re.search(r"[^\w\s.,:%\[\]-]", hosts) or re.search(r"[,;]\s*password=", login, re.IGNORECASE):  # As in .NET's.
        raise _malformed(
            "only hosts go after the @. Write it as redis://[user:password@]host:port, or rediss:// for TLS"
        )
    if re.search(r"[^\s,]:\s*(,|$)", hosts):
        raise _malformed("its port is empty. Give the number, or take the colon out")
    if "@" in login and login.endswith("," + login.partition("@")[0]):
        raise _malformed(_SEVERAL_HOSTS)
    return {host: _options(parts._replace(netloc=login + at + host)) for host in map(str.strip, hosts.split(","))}


def _direct(parts: SplitResult) -> Address:
    if parts.scheme == "unix":
        options = _options(parts)
        return _address(f"unix://{options['path']}?db={options.get('db', 0)}", options)
    by_host = _for_each_host(parts)
    options = next(iter(by_host.values()))
    address = _address(f"{parts.scheme}://{','.join(by_host)}/{options.get('db', 0)}", options)
    return replace(address, nodes=tuple(Endpoint(each["host"], each.get("port", 6379)) for each in by_host.values()))


def _under_sentinel(parts: SplitResult) -> Address:
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise _malformed("write it as redis+sentinel://[user:password@]host:port,host:port/service[/database]")
    one = parts._replace(scheme=parts.scheme.removesuffix("+sentinel"), path=f"/{database}")
    sentinels = []
    for host, options in _for_each_host(one).items():
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        sentinels.append(_address(host, {"port": 26379, **options, **login, "db": 0}, is_sentinel=True))
    label = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{service}/{options.get('db', 0)}"
    return _address(label, options, service=unquote(service), sentinels=sentinels)
