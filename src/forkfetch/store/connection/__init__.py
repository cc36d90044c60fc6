"""Reaching Redis. Private."""

from forkfetch.store.connection.connection import Connection as Connection
