"""Real servers and processes, shared by the tests, the chaos run and the benchmarks."""
