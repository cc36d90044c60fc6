"""Opening a port for the probes or the dashboard."""

import socket

from forkfetch.errors import ConfigError


def listen(who: str, host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError is for a host name that cannot be encoded.
        reason = getattr(error, "strerror", None) or str(error)
        raise ConfigError(
            f"{who} cannot listen on {host}:{port}: {reason.partition(' (while')[0]}. Choose another address."
        ) from None
