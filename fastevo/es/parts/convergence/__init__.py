"""The check that stands between the convergence of a run and `success=True`."""
