"""How a call to Redis can fail, and which of those ways a socket's or a server's error is."""

import re

import hiredis
import redis

from forkfetch.errors import ForkfetchError
from forkfetch.store.connection.address import ENCODING_HINT, Address

SOCKET_ERRORS = (OSError, hiredis.HiredisError)

# Searched for anywhere, because Redis 6.2 wraps an error that a script met.
_PASSING = re.compile(r"\b(LOADING|BUSY|MISCONF|MASTERDOWN|NOREPLICAS|UNBLOCKED)\b")
_BAD_LOGIN = re.compile(r"NOAUTH|WRONGPASS|without any password configured|no password is set")


class StoreError(ForkfetchError):
    """A call to Redis did not succeed. Unless it is a Refused, the call may still have taken effect."""


class Unavailable(StoreError):
    """Redis cannot be reached, or cannot serve for now."""


class Refused(StoreError):
    """Redis answered with an error."""


class Declined(Unavailable, Refused):
    """Redis answered that it cannot serve for now."""


class Demoted(Declined):
    """The server is no longer the primary. It wrote nothing, so it is safe to ask the new one."""


class Misconfigured(StoreError):
    """The address is wrong for this server, which waiting will not change."""


def explain(error: Exception, address: Address) -> StoreError:
    text = str(error) or type(error).__name__
    if isinstance(error, redis.AuthenticationError) or _BAD_LOGIN.search(text):
        return Misconfigured(
            f"Redis at {address} did not accept the user name and password, or the lack of them. "
            f"Check them in the URL, and {ENCODING_HINT}."
        )
    if isinstance(error, redis.exceptions.NoPermissionError):  # While connecting.
        return Misconfigured(f"The user of {address} needs more rights: {text}")
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return Misconfigured(
            f"The certificate of {address} could not be verified ({text}). "
            "Add ?ssl_ca_certs=FILE to the URL, or ?ssl_cert_reqs=none to switch verification off."
        )
    if "DB index is out of range" in text or "SELECT is not allowed" in text:
        return Misconfigured(f"{address} has no such database ({text}). Use /0; Cluster is not supported.")
    if "unknown command" in text:  # Redis would go on to quote the arguments, which may be a password.
        return Refused(text.partition(", with args")[0])
    if "READONLY" in text or isinstance(error, redis.ReadOnlyError):
        return Demoted(text)
    if _PASSING.search(text):
        return Declined(text)
    if isinstance(error, hiredis.ReplyError) or "max number of clients" in text:
        return Refused(text)
    return Unavailable(text)
