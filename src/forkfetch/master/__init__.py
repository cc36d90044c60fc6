"""The master process. Only `Master` is public."""

from forkfetch.api.master import Master

__all__ = ["Master"]
