"""The master process. Only `Master` is public."""

from forkfetch.master.entry import Master

__all__ = ["Master"]
