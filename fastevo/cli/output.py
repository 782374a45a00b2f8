"""What commands write: JSON, pictures and models."""

import argparse
import json
import os
import pickle
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastevo._extras import require

if TYPE_CHECKING:
    from fastevo.datasets import Dataset

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C


def add_output_options(parser: argparse.ArgumentParser, picture: str) -> None:
    """Add `--json`, `--save`, and `--plot`, which draws `picture`."""
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print JSON, and nothing else, to standard output")
    group.add_argument("--plot", type=Path, metavar="FILE", help=f"draw {picture} (.png, .svg or .pdf)")
    group.add_argument("--save", type=Path, metavar="FILE", help="pickle the fitted model")


def check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse, before the work starts, a file that could not be written after it or would replace another."""
    taken = [path.resolve() for path in (arguments.data, arguments.test) if path]
    for path in filter(None, (arguments.plot, arguments.save)):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and writing it would destroy what it holds.")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: name a file in a folder that exists and is writable.")
        taken.append(path.resolve())
    if arguments.plot:
        check_picture(arguments.plot)


def check_picture(path: Path) -> None:
    """Refuse a picture that Matplotlib could not draw."""
    formats = require("matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats.keys() - {"pgf"}:  # That one needs LaTeX.
        raise ValueError(f"Cannot draw {path}: end its name in .png, .svg or .pdf.")


def print_json(report: dict[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    print(json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None), indent=2))


def check_names(data: Dataset) -> None:
    """Refuse a table whose columns a saved model could not tell apart."""
    for name, count in Counter(() if data.encoder is None else data.encoder.names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}, and a saved model goes by name. Rename them.")


def save_model(model: Any, data: Dataset, path: Path) -> None:
    """Pickle a fitted model, behind the encoder of its columns if the data were a table."""
    from sklearn.pipeline import make_pipeline

    path.write_bytes(pickle.dumps(model if data.encoder is None else make_pipeline(data.encoder, model)))
