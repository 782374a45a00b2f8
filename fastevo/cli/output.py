"""What commands write: JSON, pictures and models. Each file takes the place of an earlier one in one step."""

import argparse
import json
import os
import pickle
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastevo._extras import require
from fastevo._files import replacing

if TYPE_CHECKING:
    from fastevo.datasets import Dataset

INTERRUPTED = 130  # the exit status that shells give to Ctrl-C
FIRST_INDEX = "libsvm_first_index_"  # the attribute by which a saved model tells how its training file counted


def add_json_option(group: Any) -> None:
    group.add_argument("--json", action="store_true", help="print JSON, and nothing else, to standard output")


def add_output_options(parser: argparse.ArgumentParser, picture: str) -> None:
    """Add `--json`, `--save`, `--save-libsvm`, and `--plot`, which draws `picture`."""
    group = parser.add_argument_group("output")
    add_json_option(group)
    group.add_argument("--plot", type=Path, metavar="FILE", help=f"draw {picture} (.png, .svg or .pdf)")
    group.add_argument("--save", type=Path, metavar="FILE", help="pickle the fitted model, for fastevo predict")
    group.add_argument("--save-libsvm", type=Path, metavar="FILE", help="write the model in LIBSVM's format")


def check_writable(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse, before the work starts, a file that could not be written after it or would replace another."""
    taken = [Path(path).resolve() for path in inputs if path and Path(path).is_file()]
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and writing it would destroy what it holds.")
        needed = [path] if path.exists() else []
        if path.is_file() or not path.exists():
            needed.append(path.resolve().parent)
        if path.is_dir() or not path.parent.is_dir() or not all(os.access(each, os.W_OK) for each in needed):
            raise ValueError(f"Cannot write {path}: name a file in a folder that exists and is writable.")
        taken.append(path.resolve())


def check_outputs(arguments: argparse.Namespace, estimator: Any) -> None:
    """What can be said of the options of `add_output_options` before the data are read."""
    inputs = (arguments.data, arguments.test, arguments.target, arguments.test_labels)
    check_writable((arguments.plot, arguments.save, arguments.save_libsvm), inputs)
    if arguments.plot:
        check_picture(arguments.plot)
    if arguments.save_libsvm:
        from fastevo import libsvm

        libsvm.check_model(estimator)
        if arguments.standardize:
            raise ValueError("LIBSVM's format cannot hold the scaling of --standardize. Scale the file, or use --save.")


def check_picture(path: Path) -> None:
    """Refuse a picture that Matplotlib could not draw."""
    formats = require("matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats.keys() - {"pgf"}:  # That one needs LaTeX.
        raise ValueError(f"Cannot draw {path}: end its name in .png, .svg or .pdf.")


def save_picture(figure: Any, path: Path, **options: Any) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), **options)


def print_json(report: dict[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    from fastevo.profiling.result import plain

    print(json.dumps(plain(report), indent=2, allow_nan=False))


def check_model_can_be_saved(arguments: argparse.Namespace, estimator: Any, data: Dataset) -> None:
    """Refuse data whose model could not be saved as asked."""
    encoder = data.encoder
    for name, count in Counter(encoder.names if arguments.save and encoder else ()).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}, and a saved model goes by name. Rename them.")
    if arguments.save_libsvm:
        from fastevo import libsvm

        libsvm.check_model(estimator, data.y)
        if encoder and (encoded := [*encoder.categories, *encoder.dates, *encoder.units]):
            name = encoder.names[encoded[0]]
            raise ValueError(f"LIBSVM's format cannot hold the encoding of {name!r}. Use --save, or --ignore it.")
        if data.filled:
            raise ValueError(f"LIBSVM's format cannot hold the fill for gaps in {data.filled[0]!r}. Use --save.")


def save_model(model: Any, data: Dataset, arguments: argparse.Namespace) -> None:
    """Write a fitted model as asked. A pickle has it behind the encoder of its columns, if the data were a table."""
    from sklearn.pipeline import make_pipeline

    from fastevo import libsvm

    if arguments.save:
        saved = model if data.encoder is None else make_pipeline(data.encoder, model)
        if data.first_index is not None:
            setattr(saved, FIRST_INDEX, data.first_index)
        with replacing(arguments.save) as file:
            pickle.dump(saved, file)
    if arguments.save_libsvm:
        libsvm.save_model(model, arguments.save_libsvm, first_index=0 if data.first_index == 0 else 1)
