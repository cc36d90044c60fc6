"""What runs inside a contender's own environment, so it imports nothing from the rest of the benchmark.

An app module defines the jobs, and `send(job, numbers)`, which enqueues the named job once for each number.
"""
