"""Predict each row of a file with a saved model, and write the predictions as CSV.

MODEL is a pickle from --save, or a model file in LIBSVM's format. Loading a pickle runs code: use only one that you
trust. If the file has the target, the predictions are scored too.
"""

import argparse
import csv
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastevo._files import replacing
from fastevo.cli.options import add_columns_option, add_file_options
from fastevo.cli.output import add_json_option, check_writable, print_json

if TYPE_CHECKING:
    from fastevo.cli.saved_model import SavedModel
    from fastevo.datasets.parts import Part

# What a spreadsheet would run as a formula, by OWASP's list of first characters. A number or a lone sign is none.
_FORMULA = re.compile(r"(?![-+][\d.,]*([eE][-+]?\d+)?\Z)([\t\r]|\s*[-+=@])")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="from --save (loading it runs code), or LIBSVM's")
    add_file_options(parser, "the column to score by, if not the training file's")
    group = parser.add_argument_group("output")
    group.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the CSV file to write")
    group.add_argument("--probabilities", action="store_true", help="add each class's; needs --probability in the fit")
    group.add_argument("--decision-values", action="store_true", help="add the decision function's values")
    add_columns_option(group, "--copy", "put a column of the table before the predictions")
    add_json_option(group)


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet shows and does not run."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _check_extras(model: SavedModel, arguments: argparse.Namespace) -> None:
    if arguments.probabilities and not hasattr(model.estimator, "predict_proba"):
        raise ValueError(
            f"{arguments.model} has no probabilities. SVC and NuSVC have them if fitted with --probability."
        )
    if arguments.decision_values and not hasattr(model.estimator, "decision_function"):
        raise ValueError(f"{arguments.model} is a regression, whose only values are its predictions.")


def _columns(model: SavedModel, part: Part, predicted: Any, arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """The output's columns for some rows, by name."""
    for name, cells in part.copied:
        if name == "prediction":
            raise ValueError("The output has a column 'prediction' of its own. Rename the one to copy.")
        yield name, map(_as_text, cells)
    labels = {value: _as_text(model.label(value)) for value in model.classes}
    yield "prediction", map(labels.__getitem__, predicted.tolist()) if labels else predicted.tolist()
    if arguments.probabilities:
        names = [f"probability_{model.label(value)}" for value in model.classes]
        yield from zip(names, model.estimator.predict_proba(part.X).T.tolist(), strict=True)
    if arguments.decision_values:
        values = model.estimator.decision_function(part.X).reshape(len(predicted), -1)
        yield from zip(model.decision_names(), values.T.tolist(), strict=True)


def run(arguments: argparse.Namespace) -> None:
    from sklearn.base import is_outlier_detector

    from fastevo.cli.saved_model import SavedModel
    from fastevo.datasets import Columns
    from fastevo.profiling.result import bullets
    from fastevo.profiling.scores import scores_for

    check_writable([arguments.output], (arguments.model, arguments.data, arguments.target))
    model = SavedModel(arguments.model)
    _check_extras(model, arguments)
    options = Columns(arguments.target, arguments.ignore, decimal=arguments.decimal, header=arguments.header)
    warnings.filterwarnings("ignore", "X does not have valid feature names")  # The reader matches them.
    scores, n_rows = scores_for(model.final), 0
    with replacing(arguments.output) as file:
        for part in model.parts(arguments.data, options, arguments.copy):
            predicted = model.estimator.predict(part.X)
            names, columns = zip(*_columns(model, part, predicted, arguments), strict=True)
            writer = csv.writer(text := io.StringIO(), lineterminator="\n")
            if not n_rows:
                writer.writerow(map(_as_text, names))
            writer.writerows(zip(*columns, strict=True))
            file.write(text.getvalue().encode())
            n_rows += len(predicted)
            if is_outlier_detector(model.final):
                scores.add(None, predicted)
            elif part.target is not None:
                scores.add(part.target.values, predicted[part.target.present])
    notes = list(dict.fromkeys(model.notes))
    if 0 < scores.n_rows < n_rows:
        notes.append(f"Rows without a target are predicted but not scored: {n_rows - scores.n_rows:,}.")
    if arguments.json:
        scored = {"metric": scores.metric, "score": scores.score, "scores": scores.as_dict() if scores.n_rows else None}
        print_json({"rows": n_rows, "output": str(arguments.output), **scored, "notes": notes})
        return
    print(f"Wrote {n_rows:,} predictions to {arguments.output}.")
    if scores.n_rows:
        print("", f"Scores on {scores.n_rows:,} rows", *scores.lines(), sep="\n")
    if notes:
        print("", "Notes", *bullets(notes), sep="\n")
