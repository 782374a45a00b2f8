"""One compiled run of CMA-ES: its state, its covariance model, a generation and the stop tests."""
