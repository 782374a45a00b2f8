"""The optimiser. This module imports nothing, so that a worker process can load a job without Numba."""
