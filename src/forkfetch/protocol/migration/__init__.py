"""The migration of data in format 1 or 2 to the format of docs/protocol.md, which describes it."""
