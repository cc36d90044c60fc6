"""Who is measured, and with what settings. Their jobs are in `benchmarks.apps`."""
