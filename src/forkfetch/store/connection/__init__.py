"""Reaching Redis. Private."""
