"""Reaching Redis. Private."""

from forkfetch.redis.connection import Connection as Connection
