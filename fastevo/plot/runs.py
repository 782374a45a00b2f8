"""Pictures of the optimiser's runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastevo._extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED = 10  # variables that get a colour and a label of their own


def plot_run(run: Any, *, optimum: float | None = None) -> Figure:
    """Draw a search's values, step size, axis lengths and mean against its evaluations.

    Parameters
    ----------
    run : result of `minimize`, CMAES or fastevo.cma.CMAEvolutionStrategy
    optimum : float, optional
        The least possible value. Values are drawn as their distance from it. By default they are drawn as
        they are if they come near zero from above, or else as their distance from the best.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure of pyplot's, to show or save.

    Examples
    --------
    >>> from fastevo import minimize
    >>> figure = plot_run(minimize(lambda x: x @ x, [3, 3], 1.0, rng=0))
    >>> [axes.get_title() for axes in figure.axes]
    ['Value', 'Step size', 'Axis lengths', 'Mean']
    """
    result = _result_of(run)
    history, progress = result["history"], _progress(result)
    figure, grid = _pyplot().subplots(2, 2, figsize=(10, 7), sharex=True, layout="constrained")
    value, step, lengths, mean = grid.flat
    evaluations, floor = history["nfev"], _floor([progress[1]], optimum)
    value.plot(evaluations, _above(history["generation_best"], floor), color="0.65", label="best of the generation")
    value.plot(progress[0], _above(progress[1], floor), label="best so far")
    _label_values(value, floor)
    value.legend()
    step.semilogy(evaluations, history["sigma"])
    step.set_ylabel("sigma")
    shades = _pyplot().get_cmap("viridis")(np.linspace(0, 0.9, history["axis_lengths"].shape[1]))
    lengths.set_prop_cycle(color=shades)
    lengths.semilogy(evaluations, history["axis_lengths"], linewidth=1)
    lengths.set_ylabel("standard deviation")
    lines = mean.plot(evaluations, history["mean"], linewidth=1)
    if len(lines) <= _NAMED:
        mean.legend(lines, [f"x[{i}]" for i in range(len(lines))], loc="upper left", bbox_to_anchor=(1, 1))
    for axes, title in zip(grid.flat, ("Value", "Step size", "Axis lengths", "Mean"), strict=True):
        axes.set_title(title)
        axes.grid(alpha=0.3)
    for axes in lengths, mean:
        axes.set_xlabel("evaluations")
    return figure


def plot_convergence(runs: Mapping[str, Any], *, optimum: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw several searches' best values against their evaluations.

    Parameters
    ----------
    runs : dict
        A label for each run, or for each list of runs that share a colour. A run is anything that `plot_run`
        takes, or a dictionary of the arrays `nfev` and `fun`.
    optimum : float, optional
        As for `plot_run`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default in a new figure of pyplot's.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastevo import minimize
    >>> runs = {f"popsize {size}": minimize(lambda x: x @ x, [3, 3], popsize=size, rng=0) for size in (6, 60)}
    >>> len(plot_convergence(runs).lines)
    2
    """
    groups = [[_progress(_result_of(run)) for run in (g if isinstance(g, list) else [g])] for g in runs.values()]
    if not (groups and all(groups)):
        raise ValueError("runs must hold a run or more for each of one or more labels")
    floor = _floor([values for group in groups for _, values in group], optimum)
    ax = ax or _pyplot().subplots(figsize=(7, 4.5), layout="constrained")[1]
    handles = []
    for index, group in enumerate(groups):
        style: dict[str, Any] = {"color": f"C{index}", "alpha": 1 if len(group) == 1 else 0.6}
        lines = [ax.plot(evaluations, _above(values, floor), **style)[0] for evaluations, values in group]
        handles.append(lines[0])
    for text in ax.legend(handles, map(str, runs)).get_texts():
        text.set_parse_math(False)
    _label_values(ax, floor)
    ax.set_xlabel("evaluations")
    ax.grid(alpha=0.3)
    return ax


def _pyplot() -> Any:
    return require("matplotlib.pyplot", "plot")


def _result_of(run: Any) -> Mapping[str, Any]:
    result = run if isinstance(run, Mapping) or not hasattr(run, "optimiser") else run.optimiser.result()
    if not (isinstance(result, Mapping) and {"nfev", "fun"} <= result.keys()):
        raise ValueError(f"a run must be a result of minimize or an optimiser, not {type(run).__name__}")
    return result


def _progress(result: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Evaluations and the best value after them, up to the very last, which a history may have skipped."""
    history = result.get("history", {})
    evaluations, values = (np.append(history.get(name, []), result[name]) for name in ("nfev", "fun"))
    return evaluations, np.fmin.accumulate(values)


def _floor(curves: list[np.ndarray], optimum: float | None) -> float:
    """What to subtract from values, so that a logarithmic axis shows their progress."""
    if optimum is not None:
        return optimum
    values = np.concatenate(curves)
    values = values[np.isfinite(values)]
    # Values that end at 5 + 1e-9 would look flat for most of the run.
    return 0.0 if not values.size or 0 <= values.min() <= 1e-6 * values.max() else float(values.min())


def _above(values: np.ndarray, floor: float) -> np.ndarray:
    """A curve that reaches the floor runs off the bottom of a logarithmic axis."""
    return np.where(np.isfinite(values), np.maximum(values - floor, 0), np.nan)


def _label_values(axes: Axes, floor: float) -> None:
    if any(np.greater(line.get_ydata(), 0).any() for line in axes.lines):
        axes.set_yscale("log")
    axes.set_ylabel(f"value {'-' if floor > 0 else '+'} {abs(floor):.10g}" if floor else "value")
