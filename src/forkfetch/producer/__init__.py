"""Turning calls into payloads, and sending them. Private."""
