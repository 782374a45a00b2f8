"""Fit an SVM to a file, and report its scores, its time, its memory and what to change."""

import argparse
import sys
import time
import warnings
from typing import TYPE_CHECKING

from fastevo.cli.options import add_data_options, add_estimator_options, configure, load_data, positive
from fastevo.cli.output import INTERRUPTED, add_output_options, print_json, save_model, save_picture

if TYPE_CHECKING:
    from fastevo.datasets import Dataset
    from fastevo.profiling import Profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    add_estimator_options(parser)
    group = parser.add_argument_group("measurements")
    group.add_argument(
        "--budget",
        type=positive,
        metavar="SECONDS",
        help="fit growing subsamples for this long, and predict the whole fit",
    )
    group.add_argument("--compare", action="store_true", help="also time scikit-learn and intelex")
    group.add_argument(
        "--compare-limit", type=positive, default=60.0, metavar="SECONDS", help="for each of them (default 60)"
    )
    add_output_options(parser, "phases, convergence and, with --budget, scaling")


def run(arguments: argparse.Namespace) -> int:
    from fastevo import svm
    from fastevo.profiling import profile

    estimator = configure(getattr(svm, arguments.estimator)(verbose=sys.stderr.isatty()), arguments)
    started = time.perf_counter()
    data = load_data(arguments, estimator)
    reading = time.perf_counter() - started
    try:
        result = profile(
            estimator,
            data,
            standardize=arguments.standardize,
            budget=arguments.budget,
            compare=arguments.compare_limit if arguments.compare else None,
            seed=arguments.seed,
        )
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "profile"):
            raise
        result = interrupt.profile
    result.seconds = {"reading": reading} | result.seconds
    try:
        _save(result, data, arguments)
    finally:
        _report(result, data, arguments)
    return INTERRUPTED if result.interrupted else 0


def _save(result: Profile, data: Dataset, arguments: argparse.Namespace) -> None:
    """Only a model of all the rows is saved."""
    if result.n_fitted == result.n_samples:
        save_model(result.model, data, arguments)
    elif path := arguments.save or arguments.save_libsvm:
        if not result.interrupted:
            raise ValueError(
                f"The budget covered {result.n_fitted:,} of {result.n_samples:,} rows, so {path} was not written. "
                "Raise --budget, or leave it out."
            )
        warnings.warn(f"The fit was interrupted, so {path} was not written.", stacklevel=1)


def _report(result: Profile, data: Dataset, arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(result.as_dict() | {"features": data.features})
    else:
        print(result)
    if arguments.plot and result.fit_report:
        from fastevo.plot.profile import plot_profile

        save_picture(plot_profile(result), arguments.plot)
