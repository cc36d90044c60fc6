"""Every key name, payload, move and script of docs/protocol.md. Private."""
