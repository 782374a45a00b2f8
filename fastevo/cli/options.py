"""The options that `profile` and `tune` share: which data, and which estimator."""

import argparse
import math
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastevo.cli.output import check_model_can_be_saved, check_outputs

if TYPE_CHECKING:
    from fastevo.datasets import Dataset

ESTIMATORS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
KERNELS = ("rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "tanimoto")
_LOSSES = ("squared_hinge", "hinge", "epsilon_insensitive", "squared_epsilon_insensitive")


def positive(text: str) -> float:
    """An option's type: a finite number above zero."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text}")
    return float(text)


def share(text: str) -> float:
    """An option's type: a number strictly between 0 and 1."""
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must lie between 0 and 1, such as 0.2, not {text}")
    return float(text)


def seed(text: str) -> int:
    """An option's type: a whole number that every random generator takes."""
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to {2**32 - 1}, not {text}")
    return int(text)


def gamma(text: str) -> float | str:
    """An option's type: a number, "scale" or "auto"."""
    return text if text in ("scale", "auto") else float(text)


# Defaults are the estimator's own, so an option that is not given is not passed.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "C": {"type": float, "help": "the cost of a margin violation (default 1)"},
    "kernel": {"choices": KERNELS, "help": "default rbf"},
    "gamma": {"type": gamma, "help": "a number, auto or scale (the default)"},
    "degree": {"type": int, "help": "of the poly kernel (default 3)"},
    "coef0": {"type": float, "help": "of the poly and sigmoid kernels (default 0)"},
    "nu": {"type": float, "help": "of NuSVC, NuSVR and OneClassSVM (default 0.5)"},
    "epsilon": {"type": float, "help": "of SVR (default 0.1) and LinearSVR (default 0)"},
    "loss": {"choices": _LOSSES, "help": "of LinearSVC (default squared_hinge) or LinearSVR (epsilon_insensitive)"},
    "penalty": {"choices": ("l2", "l1"), "help": "of LinearSVC (default l2); l1 makes many weights zero"},
    "multi_class": {"choices": ("ovr", "crammer_singer"), "help": "of LinearSVC (default ovr)"},
    "fit_intercept": {"action": argparse.BooleanOptionalAction, "help": "of a linear estimator; on by default"},
    "intercept_scaling": {"type": float, "help": "of a linear estimator (default 1)"},
    "class_weight": {"choices": ("balanced",), "help": "weigh each class by its rarity"},
    "probability": {"action": "store_const", "const": True, "help": "also calibrate probabilities"},
    "shrinking": {"action": argparse.BooleanOptionalAction, "help": "on by default"},
    "tol": {"type": float, "help": "the KKT gap to reach (default 0.001), or a linear fit's duality gap (0.0001)"},
    "cache_size": {"type": float, "metavar": "MB", "help": "a bound on stored kernel values (default 200)"},
    "max_iter": {"type": int, "metavar": "STEPS", "help": "end a fit after this many pair updates, or linear passes"},
    "max_time": {"type": positive, "metavar": "SECONDS", "help": "end a fit after this long"},
    "n_jobs": {"type": int, "metavar": "THREADS", "help": "default: every core"},
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_file_options(parser: argparse.ArgumentParser, target: str) -> Any:
    """Add the data file and how to read it. Returns the group of these options."""
    formats = "a table (CSV, TSV, aligned text, ARFF or Parquet), LIBSVM text, .npz or .npy; text may be compressed"
    parser.add_argument("data", type=Path, metavar="DATA", help=formats)
    group = parser.add_argument_group("data", "A COLUMN is a name, a position from 1, or -1 for the last.")
    group.add_argument("--target", "--labels", metavar="COLUMN", help=f"{target}; for .npy rows, their file of labels")
    add_columns_option(group, "--ignore", "leave out a column")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a table has one, where that is unclear"
    )
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark, where it is ambiguous"
    )
    return group


def add_columns_option(group: Any, flag: str, meaning: str) -> None:
    group.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{meaning} (repeatable)")


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add what `load_data` reads, and `--standardize`, which the command applies."""
    group = add_file_options(parser, "the column to predict")
    add_columns_option(group, "--categorical", "read a column as categories although it holds numbers")
    add_columns_option(group, "--keep", "use a column that looks like ids or names, or each of its rare categories")
    group.add_argument(
        "--standardize", action="store_true", help="scale the numeric features, and a regression's target"
    )
    scored = group.add_mutually_exclusive_group()
    scored.add_argument("--test", type=Path, metavar="FILE", help="score on this file")
    scored.add_argument("--holdout", type=share, metavar="SHARE", help="score on this share of the rows")
    group.add_argument("--test-labels", metavar="FILE", help="the labels of an .npy test file")
    group.add_argument("--seed", type=seed, default=0, help="of every random choice (default 0)")


def load_data(arguments: argparse.Namespace, estimator: Any) -> Dataset:
    """Read the rows to fit and those to score, and see that `estimator` could be saved as asked."""
    from sklearn.base import is_classifier

    from fastevo.datasets import Columns, Holdout, load

    options = {name: getattr(arguments, name) for name in Columns._fields if name != "unlabelled"}
    columns = Columns(**options, unlabelled=arguments.estimator == "OneClassSVM")
    holdout = Holdout(arguments.holdout, is_classifier(estimator), arguments.seed) if arguments.holdout else None
    check_outputs(arguments, estimator)
    data = load(arguments.data, arguments.test, columns, holdout)
    check_model_can_be_saved(arguments, estimator, data)
    return data


def add_estimator_options(
    parser: argparse.ArgumentParser, estimators: Collection[str] = ESTIMATORS, leave_out: Collection[str] = ()
) -> None:
    """Add `--estimator`, and an option for each of the estimators' parameters but those in `leave_out`."""
    group = parser.add_argument_group("estimator")
    spellings = {name.lower(): name for name in estimators}
    group.add_argument(
        "--estimator",
        type=lambda text: spellings.get(text.lower(), text),
        choices=estimators,
        default="SVC",
        help="default SVC",
    )
    names = [name for name in _PARAMETERS if name not in leave_out]
    for name in names:
        group.add_argument(*(("-C", "--C") if name == "C" else (_flag(name),)), **_PARAMETERS[name])
    parser.set_defaults(parameter_names=names)


def configure(estimator: Any, arguments: argparse.Namespace) -> Any:
    """Set the parameters that the command line gave, refusing those that this estimator lacks."""
    given = {name: getattr(arguments, name) for name in arguments.parameter_names}
    given = {name: value for name, value in given.items() if value is not None}
    if foreign := sorted(given.keys() - estimator.get_params().keys()):
        raise ValueError(f"{_flag(foreign[0])} does not apply to {arguments.estimator}: see --estimator.")
    return estimator.set_params(**given)
