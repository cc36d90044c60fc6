"""A worker that runs one job at a time."""
