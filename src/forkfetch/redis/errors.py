"""How a call to Redis can fail, and which of those ways a socket's or a server's error is."""

import re

import hiredis
import redis

from forkfetch.errors import ForkfetchError
from forkfetch.protocol.keys import pattern_for
from forkfetch.redis import tls
from forkfetch.redis.address import ENCODING_HINT, NAMESPACE_FIX, Address, no_such_database

SOCKET_ERRORS = (OSError, hiredis.HiredisError)

# Searched for anywhere, because Redis 6.2 wraps an error that a script met.
_PASSING = re.compile(r"\b(LOADING|BUSY|MISCONF|MASTERDOWN|NOREPLICAS|UNBLOCKED)\b")
_LOGIN_SERVICE_AWAY = re.compile(r"service is not available|limit of IAM|ERR_IAM_")  # AWS's and Google's words.
_OF_CLUSTER = re.compile(r"(MOVED|ASK) \d+ (.*):(\d+)$|TRYAGAIN |CLUSTERDOWN |CROSSSLOT ")
_BAD_LOGIN = re.compile(r"NOAUTH|WRONGPASS|without any password configured|no password is set")
_NO_RIGHT = re.compile(r"\bNOPERM\b|[Nn]o permissions to|ACL failure in script|user executing the script can't")
_NO_COMMAND = re.compile(r"unknown command|Unknown (Redis )?command called from")
_IN_SCRIPT = re.compile(r"user_script|(in|the|from|Lua) script")


class StoreError(ForkfetchError):
    """A call to Redis did not succeed. Unless it is a Refused, the call may still have taken effect."""


class Unavailable(StoreError):
    """Redis cannot be reached, or cannot serve for now."""


class Refused(StoreError):
    """Redis answered with an error."""


class Declined(Unavailable, Refused):
    """Redis answered that it cannot serve for now."""


class NoRoom(Declined):
    """Workers have used up their allowance on a full Redis, so it did not start on this exchange."""


class Demoted(Declined):
    """The server is no longer the primary. It wrote nothing, so it is safe to ask the new one."""


class Redirected(Declined):
    """A Cluster's node did not start on the command, so it is safe to send that again."""


class Moved(Redirected):
    def __init__(self, host: str, port: int) -> None:
        super().__init__(f"the Cluster's nodes do not yet agree that the namespace's slot is on {host}:{port}")
        self.host, self.port = host, port


class Migrating(Redirected):
    """The slot's keys are on two nodes. To follow the ASK would run a script on half of them."""


class Misconfigured(StoreError):
    """The address is wrong for this server, which waiting will not change."""


class BadLogin(Misconfigured):
    pass


class Forbidden(Refused):
    """The user lacks a right, or the server a command. A script that met this may have done part of its work."""


class ForbiddenOutright(Forbidden, Misconfigured):
    """Outside a script, so nothing was done."""


def key_rule(address: Address) -> str:
    """The ACL rule for all its keys. A rule cannot hold a space."""
    return f"~{pattern_for(address.keys.prefix).replace(' ', '?')}"


def enough_rights(address: Address) -> str:
    return f"The rules {key_rule(address)} +@all -@dangerous -@admin +info give all that forkfetch needs."


def _of_cluster(reply: re.Match[str], address: Address) -> StoreError:
    if not address.namespace:
        return Misconfigured(f"{address} is a Redis Cluster. {NAMESPACE_FIX}")
    if not address.nodes:
        return Misconfigured(f"{address} is a node of a Redis Cluster. Write its URL as redis://host:port.")
    if reply[1] == "MOVED":
        return Moved(reply[2], int(reply[3]))
    if reply[0].startswith(("ASK", "TRYAGAIN")):
        target = f"{reply[2]}:{reply[3]}" if reply[1] else "another node"
        return Migrating(
            f"the namespace's slot is being moved to {target}; if that has stalled, run `redis-cli --cluster fix`"
        )
    if reply[0].startswith("CLUSTERDOWN"):
        return Redirected(f"{reply.string}; if that lasts, run `redis-cli --cluster check` on the URL's node")
    return Refused(reply.string)


def _bad_login(address: Address) -> BadLogin:
    if address.credentials:
        return BadLogin(
            f"Redis at {address} did not accept the user name and password that the credentials function gave. "
            "Check that the token is for this server and user, and has not expired."
        )
    who, where = "Redis", "them"
    if address.is_sentinel:
        who, where = "The Sentinel", "sentinel_username and sentinel_password"
    return BadLogin(
        f"{who} at {address} did not accept the user name and password, or the lack of them. "
        f"Check {where} in the URL, and {ENCODING_HINT}."
    )


def _no_right(text: str, address: Address) -> str:
    if command := re.search(r"to run the '([^']+)' command", text):
        fix = f"Add +{command[1]} to its ACL."
    elif re.search(r"to access|can't access", text):
        namespace = "" if address.namespace else ", or give the app's namespace if it has one"
        fix = f"Add {key_rule(address)} to its ACL{namespace}. Redis's ACL LOG names the key."
    else:  # Inside a script, Redis 6.2 does not name it.
        fix = "Add the command that Redis's ACL LOG names to its ACL."
    return f"The user of {address} needs more rights ({text}). {fix} {enough_rights(address)}"


def _no_command(text: str, address: Address) -> str:
    return (
        f"Redis at {address} lacks a command ({text}). "
        "Use Redis 6.2 or later, or Valkey, and take that command out of its rename-command settings."
    )


def explain(error: Exception, address: Address) -> StoreError:
    if isinstance(error, StoreError):
        return error
    # Redis quotes the arguments of an unknown command, which may be a password.
    text = str(error).partition(", with args beginning with")[0] or type(error).__name__
    if reply := _OF_CLUSTER.match(text):
        return _of_cluster(reply, address)
    if "WRONGTYPE" in text:  # First, since it may name a key, and a queue can be called BUSY.
        return Refused(f"{text}. Rename or delete that key; `forkfetchctl doctor` lists such keys.")
    forbidden = Forbidden if _IN_SCRIPT.search(text) else ForbiddenOutright
    if _NO_COMMAND.search(text):
        return forbidden(_no_command(text, address))
    if _NO_RIGHT.search(text):
        return forbidden(_no_right(text, address))
    if "Invalid flag: legacy-float" in text:  # The release that added this flag also made JSON give whole numbers.
        return Misconfigured(f"{address} is a Dragonfly that is too old for forkfetch. Use Dragonfly 1.36 or later.")
    if "in protected mode" in text:  # Before the login, as it too says that no password is set.
        return Misconfigured(
            f"Redis at {address} is in protected mode, where it serves only its own machine. "
            "Give its default user a password (requirepass), and put that in the URL."
        )
    if _LOGIN_SERVICE_AWAY.search(text):
        return Declined(text)
    if isinstance(error, redis.AuthenticationError) or _BAD_LOGIN.search(text):
        return _bad_login(address)
    if complaint := tls.complaint(text, address):
        return Misconfigured(complaint)
    if "DB index is out of range" in text or "SELECT is not allowed" in text:
        return Misconfigured(no_such_database(address))
    if "READONLY" in text or isinstance(error, redis.ReadOnlyError):
        fix = "" if address.sentinels else " Unless it is about to be promoted, use the primary's URL, or Sentinel's."
        return Demoted(f"it is a replica, which takes no writes ({text}).{fix}")
    if _PASSING.search(text):
        return Declined(text)
    if isinstance(error, hiredis.ReplyError) or "max number of clients" in text:
        return Refused(text)
    return Unavailable(text)


def is_full(error: Exception) -> bool:
    return "OOM command not allowed" in str(error) or "ERR Out of memory" in str(error)  # The second is Dragonfly's.
