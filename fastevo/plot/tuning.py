"""A search's score over C and gamma."""

from typing import Any

import numpy as np

from fastevo._extras import require

_BEST = {"marker": "*", "s": 320, "facecolor": "white", "edgecolor": "black", "zorder": 3, "label": "best"}


def plot_search(search: Any) -> Any:
    """Draw a fitted search: a grid as a heat map, other candidates as dots, one parameter as a curve.

    A cell shows the best score over epsilon. A dot's area grows with the rows that it trained on.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastevo.svm import SVCCV
    >>> plot_search(SVCCV(Cs=3, gammas=3).fit(*load_iris(return_X_y=True))).axes[0].get_xlabel()
    'C'
    """
    figure = require("matplotlib.figure", "plot").Figure(figsize=(7.5, 5), layout="constrained")
    axes, results, metric = figure.subplots(), search.cv_results_, search._chosen_metric()
    scores, named = results[f"mean_test_{metric}"], search.scoring if isinstance(search.scoring, str) else metric
    label = f"cross-validated {named}"
    varied = [name for name in ("C", "gamma", "epsilon") if len(set(results.get(f"param_{name}", ()))) > 1]
    names = varied[:2] or list(search.best_params_)[:1]
    columns = [_place(axis, name, search) for axis, name in zip((axes.xaxis, axes.yaxis), names, strict=False)]
    if len(columns) == 1:
        order = np.argsort(columns[0])
        axes.errorbar(columns[0][order], scores[order], results[f"std_test_{metric}"][order], fmt="o-", capsize=3)
        axes.set_ylabel(f"{label}, with its spread over the folds")
        columns.append(scores)
    else:
        figure.colorbar(_paint(axes, columns, scores, results.get("n_resources")), label=label, extend="min")
    axes.scatter(*(column[search.best_index_] for column in columns), **_BEST)
    best = ", ".join(f"{name} = {_text(value)}" for name, value in search.best_params_.items())
    axes.set_title(f"Best score {search.best_score_:.4g} at {best}")
    return figure


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"


def _place(axis: Any, name: str, search: Any) -> np.ndarray:
    """Label an axis, and return each candidate's place on it. A grid's values, maybe "scale", are evenly spaced."""
    values = search.cv_results_[f"param_{name}"].tolist()
    axis.set_label_text(name)
    if "n_resources" in search.cv_results_:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        return np.array(values)
    ticks = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    step = len(ticks) // 9 + 1
    axis.set_ticks(range(0, len(ticks), step), [_text(tick) for tick in ticks[::step]])
    return np.array([ticks.index(value) for value in values])


def _paint(axes: Any, columns: list[np.ndarray], scores: np.ndarray, rows: np.ndarray | None) -> Any:
    # The worst scores would squeeze the differences that matter into one colour.
    colours = {"cmap": "viridis", "vmin": np.nanquantile(scores, 0.25), "vmax": np.nanmax(scores)}
    if rows is not None:
        return axes.scatter(*columns, s=30 + 130 * rows / rows.max(), c=scores, edgecolor="white", **colours)
    cells = np.full([column.max() + 1 for column in columns], np.nan)
    np.fmax.at(cells, tuple(columns), scores)
    return axes.imshow(cells.T, origin="lower", aspect="auto", **colours)
