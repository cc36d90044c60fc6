"""A worker that runs many jobs at once, under --threads or --coroutines."""
