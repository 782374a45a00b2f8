"""Pictures of fits, searches and runs. They need the `plot` extra."""

from fastevo.plot.runs import plot_convergence, plot_run

__all__ = ["plot_convergence", "plot_run"]
