"""Runs a real fleet under random faults, and checks the promises against what its jobs recorded."""
