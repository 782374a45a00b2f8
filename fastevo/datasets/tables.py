"""From the cells of CSV, TSV and Parquet tables to features: which are numbers, and which categories."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from fastevo.datasets.dataset import Columns, Dataset
from fastevo.datasets.encoder import TableEncoder
from fastevo.datasets.sheet import Sheet, name_key

MAX_CATEGORIES = 1000  # in a column that the user has not called categorical
_FEW_LABELS = 20
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
# Digits with a sign, currency, unit or separators: $5, Rs. 5, 12 months, 5%, 1'000, 2024-01-31, January 31, 2024.
_DRESSED_NUMBER = re.compile(r"([^\W\d]{2,3}\.? |[A-Z]{1,2}\$)?[\W_]*\d.*|[^\W\d]+\.? (\d\d?,? )?\d{4}\b.*")


def _listed(names: list[str]) -> str:
    names = list(filter(None, names))
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", ..." * (len(names) > 12)


def _find(sheet: Sheet, name: str) -> int:
    found = [k for k, own in enumerate(sheet.names) if own == name]
    found = found or [k for k, own in enumerate(sheet.names) if name_key(own) == name_key(name)]
    if len(found) > 1:
        raise ValueError(f"{sheet.path} has {len(found)} columns named {name!r}.")
    if not found:
        raise ValueError(f"{sheet.path} has no column {name!r}. Its header reads: {_listed(sheet.names)}.")
    return found[0]


def _refuse_unnamed(sheet: Sheet) -> None:
    """Only the first column, where pandas and R write their index, may hold values under no name."""
    for k, name in enumerate(sheet.names):
        if k and not name and (filled := sheet.texts(k) != "").any():
            raise ValueError(f"{sheet.place(filled.argmax(), k)}: the row has more fields than the header has names.")


def _numbers(sheet: Sheet, k: int, numbers: np.ndarray) -> np.ndarray:
    if (finite := np.isfinite(numbers)).all():
        return numbers
    row = int(finite.argmin())
    cell = sheet.texts(k)[row]
    if cell.casefold() in _MISSING:
        raise ValueError(f"{sheet.place(row, k)}: missing value {cell!r}. Fill it in, or remove the row.")
    raise ValueError(
        f"{sheet.place(row, k)}: {cell[:60]!r} is not a finite number, in a column of numbers. "
        "Correct it, or name the column with --categorical or --ignore."
    )


def _texts(sheet: Sheet, k: int, declared: bool) -> np.ndarray:
    texts, seen = sheet.texts(k), dict[str, str]()
    for cell in dict.fromkeys(texts):
        if sheet.swallows_rows(cell) and not declared:
            fault = f"the quote before {cell[:20]!r} runs on over further rows. Close it"
        elif not cell or (not declared and cell.casefold() in _MISSING):
            fault = f"missing value {cell!r}. Fill it in, or remove the row"
        elif not declared and (twin := seen.setdefault(name_key(cell).rstrip("."), cell)) != cell:
            fault = f"{cell[:60]!r} may be a misspelling of {twin[:60]!r}. Correct one of them"
        else:
            continue
        keep = ", or keep it as a category by naming the column with --categorical" * bool(cell)
        raise ValueError(f"{sheet.place((texts == cell).argmax(), k)}: {fault}{keep}.")
    return texts


def _read_column(sheet: Sheet, k: int, declared: bool, is_target: bool) -> np.ndarray:
    """Floats if any cell is a number, and otherwise strings."""
    if not declared and np.isfinite(numbers := sheet.numbers(k)).any():
        return _numbers(sheet, k, numbers)
    texts = _texts(sheet, k, declared)
    distinct = list(dict.fromkeys(texts))
    if declared or (is_target and len(distinct) <= _FEW_LABELS):
        return texts
    dressed = [cell for cell in distinct[:MAX_CATEGORIES] if _DRESSED_NUMBER.fullmatch(cell)]
    if 2 * len(dressed) > min(len(distinct), MAX_CATEGORIES):
        raise ValueError(
            f"{sheet.place((texts == dressed[0]).argmax(), k)}: {dressed[0][:60]!r} looks like a number or a "
            "date. Write plain numbers, or name the column with --categorical or --ignore."
        )
    if len(distinct) > MAX_CATEGORIES and not is_target:
        raise ValueError(
            f"{sheet.path}, column {sheet.names[k]!r} has {len(distinct):,} different texts, as identifiers "
            "do. Name it with --ignore, or with --categorical to make as many features."
        )
    return texts


def _read_like(sheet: Sheet, name: str, model: np.ndarray, declared: bool) -> np.ndarray:
    """A test table's column, as the same kind as the training table's."""
    k = _find(sheet, name)
    return _texts(sheet, k, declared) if model.dtype == object else _numbers(sheet, k, sheet.numbers(k))


def _pop_target(columns: list[np.ndarray], options: Columns) -> np.ndarray | None:
    if options.target is None:
        return None
    y = columns.pop()
    return y.astype(str) if y.dtype == object else y


def _choose(sheet: Sheet, options: Columns) -> tuple[list[int], list[int]]:
    """The places of the features, and of the target if there is one."""
    if options.target is None and not options.unlabelled:
        raise ValueError(f"{sheet.path} is a table: name one of {_listed(sheet.names)} with --target COLUMN.")
    target = [] if options.target is None else [_find(sheet, options.target)]
    _refuse_unnamed(sheet)
    left_out = {*target, *sheet.index, *(_find(sheet, name) for name in options.ignore)}
    if not (kept := [k for k, name in enumerate(sheet.names) if name and k not in left_out]):
        raise ValueError(f"{sheet.path} has no column to learn from.")
    return kept, target


def _dataset(columns: list[np.ndarray], names: list[str], categories: dict[int, list[str]], y: Any) -> Dataset:
    features = [name for k, name in enumerate(names) if k not in categories]
    features += [f"{names[k]}={category}" for k, known in categories.items() for category in known]
    notes = (f"Column {names[k]!r} is one-hot encoded as {len(known)} features." for k, known in categories.items())
    encoder = TableEncoder(names, categories)
    return Dataset(encoder.encode(columns), y, features=tuple(features), notes=tuple(notes), encoder=encoder)


def read_tables(paths: list[Path], options: Columns) -> Dataset:
    """Read a training table and perhaps a test table, whose columns are matched by name."""
    sheet = Sheet(paths[0], options.target, options.decimal)
    kept, target = _choose(sheet, options)
    names, declared = [sheet.names[k] for k in kept], {_find(sheet, name) for name in options.categorical}
    read = {k: _read_column(sheet, k, k in declared, k in target) for k in kept + target}
    columns = list(read.values())
    y = _pop_target(columns, options)
    categories = {k: sorted(set(column)) for k, column in enumerate(columns) if column.dtype == object}
    data = _dataset(columns, names, categories, y)
    notes = [*data.notes, *sheet.notes]
    notes += ["The first column has no name, and is left out as an index."] * (not sheet.names[0])
    notes += [f"Column {sheet.names[k]!r} is left out as the index." for k in sheet.index if k not in target]
    if len(paths) > 1:
        test = Sheet(paths[1], options.target, options.decimal, sheet.decimal)
        notes += [note for note in test.notes if note not in notes]
        _refuse_unnamed(test)
        columns = [_read_like(test, sheet.names[k], model, k in declared) for k, model in read.items()]
        y_test = _pop_target(columns, options)
        data = data._replace(X_test=data.encoder.encode(columns), y_test=y_test)
        for k, known in categories.items():
            if new := sorted(set(columns[k]) - set(known)):
                notes.append(f"Only the test file has {_listed(new)} in {names[k]!r}: encoded as zeros.")
    return data._replace(notes=tuple(notes))
