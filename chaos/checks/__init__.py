"""The checks, by subject. Each takes a history, and yields one line for each breach."""
