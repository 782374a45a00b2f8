"""Search an SVM's C and gamma under cross-validation.

Given values or counts for C, gamma or epsilon, it tries that grid. Otherwise CMA-ES searches a range set by the data.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fastevo.cli.options import add_data_options, add_estimator_options, configure, gamma, load_data, positive
from fastevo.cli.output import add_output_options, print_json, save_model, save_picture

if TYPE_CHECKING:
    from fastevo.datasets import Dataset

_AXES: dict[str, Callable[[str], Any]] = {"Cs": float, "gammas": gamma, "epsilons": float}
_LEADERS = 5  # candidates to print


class _Axis(argparse.Action):
    """As in Python, a whole number alone is a count."""

    def __call__(self, parser: Any, namespace: Any, texts: Any, option_string: Any = None) -> None:
        try:
            is_count = len(texts) == 1 and texts[0].isdecimal()
            setattr(namespace, self.dest, int(texts[0]) if is_count else list(map(_AXES[self.dest], texts)))
        except ValueError as error:
            raise argparse.ArgumentError(self, str(error)) from error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    add_estimator_options(
        parser, ("SVC", "SVR", "LinearSVC", "LinearSVR"), leave_out=("C", "gamma", "epsilon", "nu", "max_time")
    )
    group = parser.add_argument_group("search")
    for name, kind in _AXES.items():
        axis, single = group.add_mutually_exclusive_group(), name[:-1]
        meaning = f"the grid's values of {single}; a whole number alone is how many to take from the data's range"
        axis.add_argument(f"--{name}", action=_Axis, nargs="+", metavar="VALUE", help=meaning)
        flags = ("-C", "--C") if single == "C" else (f"--{single}",)
        axis.add_argument(*flags, dest=name, type=kind, nargs=1, metavar="VALUE", help=f"the grid's only {single}")
    group.add_argument(
        "--candidates", type=int, metavar="COUNT", help="to try without a grid (default 40; fewer for a linear model)"
    )
    group.add_argument("--max-time", type=positive, metavar="SECONDS", help="end the search after this long")
    group.add_argument("--folds", type=int, default=5, metavar="COUNT", help="of shuffled rows (default 5)")
    group.add_argument(
        "--scoring", metavar="NAME", help="one of scikit-learn's (default accuracy, or r2 for regression)"
    )
    parser.set_defaults(parameter_names=[*parser.get_default("parameter_names"), *_AXES, "max_time"])
    add_output_options(parser, "the score over C and gamma")


def _search(arguments: argparse.Namespace) -> Any:
    from sklearn.model_selection import KFold, StratifiedKFold

    from fastevo import svm

    if arguments.candidates is not None and any(getattr(arguments, name) is not None for name in _AXES):
        raise ValueError("--candidates is for a search without a grid: leave out one or the other.")
    if arguments.folds < 2:
        raise ValueError(f"--folds must be at least 2, not {arguments.folds}.")
    splitter, scoring = (StratifiedKFold, "accuracy") if arguments.estimator.endswith("SVC") else (KFold, "r2")
    search = getattr(svm, f"{arguments.estimator}CV")(
        cv=splitter(arguments.folds, shuffle=True, random_state=arguments.seed),  # Files are often sorted.
        scoring=arguments.scoring or scoring,
        verbose=sys.stderr.isatty(),
        random_state=arguments.seed,
    )
    if arguments.candidates is not None or arguments.max_time:
        search.set_params(n_candidates=arguments.candidates)
    return configure(search, arguments)


def _checked(search: Any, arguments: argparse.Namespace) -> tuple[Dataset, list[str]]:
    """The data, and advice on them. That is printed at once, since it may save a long search."""
    from fastevo.profiling.advice import about_data
    from fastevo.profiling.checks import check_data

    data = load_data(arguments, _base_estimator(search, arguments))
    if data.y is None:
        raise ValueError(f"{arguments.data} gives nothing to predict: name a table's column with --target.")
    data = check_data(search, data)
    advice = about_data(search, data, arguments.standardize)
    for piece in advice:
        print(f"fastevo tune: advice: {piece}", file=sys.stderr)
    return data, advice


def _base_estimator(search: Any, arguments: argparse.Namespace) -> Any:
    """The estimator that is searched over, with the parameters that all candidates share."""
    from fastevo import svm

    estimator, shared = getattr(svm, arguments.estimator)(), search.get_params()
    return estimator.set_params(**{name: shared[name] for name in estimator.get_params() if name in shared})


def _fit_with_scaled_target(search: Any, estimator: Any, X: Any, y: Any) -> None:
    """Search as if the target were standardized: parameters count in its deviations, and scores in its own units."""
    from fastevo.profiling.scaling import target_factors

    factors, given = target_factors(estimator, y), search.get_params()
    axes = {axis: given[axis] for axis in _AXES if axis in given}
    # With a count or without a grid, the search takes from the data what it is not given.
    is_listed = any(axes.values()) and not any(isinstance(values, int) for values in axes.values())
    for name, factor in factors.items():
        values = axes.get(f"{name}s") or ([getattr(estimator, name)] if is_listed else None)
        if f"{name}s" in axes and isinstance(values, list):
            search.set_params(**{f"{name}s": [value * factor for value in values]})
        elif name in given and (is_listed or name != "tol"):
            search.set_params(**{name: given[name] * factor})
    results = search.fit(X, y).cv_results_
    for name in factors.keys() & search.best_params_.keys():
        for k, params in enumerate(results["params"]):
            params[name] = results[f"param_{name}"][k] = float(f"{params[name] / factors[name]:.12g}")
    search.best_params_ = results["params"][search.best_index_]


def _report(search: Any, seconds: float) -> dict[str, Any]:
    results = search.cv_results_
    columns = {"rank": "rank_test_score", "score": "mean_test_score", "std": "std_test_score", "rows": "n_resources"}
    candidates = [
        params | {name: results[key][index].item() for name, key in columns.items() if key in results}
        for index, params in enumerate(results["params"])
    ]
    return {
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "scoring": search.scoring,
        "folds": search.n_splits_,
        "seconds": seconds,
        "candidates": sorted(candidates, key=lambda candidate: candidate["rank"]),
    }


def _print(report: dict[str, Any], assessment: Any) -> None:
    from fastevo.profiling.result import bullets

    def text(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value)

    candidates, scoring = report["candidates"], report["scoring"]
    print(f"{report['rows']:,} rows, {report['features']:,} features", *bullets(report["notes"]), sep="\n")
    print(f"{len(candidates)} candidates on {report['folds']} folds in {report['seconds']:.2f} s\n")
    for row in (candidates[0].keys(), *(candidate.values() for candidate in candidates[:_LEADERS])):
        print("".join(f"{text(cell):>13}" for cell in row))
    if assessment:
        print("", *assessment.lines(), sep="\n")
    print("\nbest parameters:", ", ".join(f"{name}={text(value)}" for name, value in report["best_params"].items()))
    print(f"cross-validated {scoring}: {report['best_score']:g}")
    if "test_score" in report:
        print(f"held-out {scoring}: {report['test_score']:g}")


def run(arguments: argparse.Namespace) -> None:
    from sklearn.base import is_regressor
    from sklearn.pipeline import make_pipeline

    from fastevo.plot.tuning import plot_search
    from fastevo.profiling.assessment import assess
    from fastevo.profiling.scaling import standardized

    search = _search(arguments)
    data, advice = _checked(search, arguments)
    started = time.perf_counter()
    scaler, data = standardized(data, search) if arguments.standardize else (None, data)
    if arguments.standardize and is_regressor(search):
        _fit_with_scaled_target(search, _base_estimator(search, arguments), data.X, data.y)
    else:
        search.fit(data.X, data.y)
    report = dict(zip(("rows", "features"), data.X.shape, strict=True), notes=data.notes, advice=advice)
    report |= _report(search, time.perf_counter() - started)
    best, assessment = search.best_estimator_, None
    try:
        save_model(best if scaler is None else make_pipeline(scaler, best), data, arguments)
        if data.X_test is not None:
            report["test_score"] = float(search.score(data.X_test, data.y_test))
        assessment = assess(best, data, arguments.seed)
    finally:
        if arguments.json:
            print_json(report | {"scores": assessment and assessment.as_dict()})
        else:
            _print(report, assessment)
    if arguments.plot:
        save_picture(plot_search(search), arguments.plot, dpi=120)
