"""Batches, chains, checkpoints and cancels.

They have their own jobs, producer and masters. An app with an on_finish hook takes the long way for every job, so on
the other masters that hook would leave the short way untested.
"""
