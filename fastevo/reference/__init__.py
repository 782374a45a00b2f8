"""Short, plain NumPy versions of the hot loops: the tests' oracle and the benchmarks' baseline."""
