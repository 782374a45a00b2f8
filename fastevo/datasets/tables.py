"""From a training table to features: which columns are used, and how. All that is learnt comes from the rows to fit."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fastevo.datasets import kinds, targets
from fastevo.datasets.cells import GAPS, listed, to_numbers
from fastevo.datasets.dataset import Columns, Dataset, Holdout
from fastevo.datasets.dates import to_years
from fastevo.datasets.encoder import Findings, TableEncoder
from fastevo.datasets.further_tables import FurtherTable, counted, known_names, read_plain_numbers, refuse_unnamed
from fastevo.datasets.sheet import Sheet, open_sheet

_REMEDY = "Correct it, or name the column with --categorical or --ignore."
_LEAST_SUMMED_ROWS = 5
_MEDIAN_CELLS = 2**20  # sorted at a time
_KEEP = "--keep COLUMN keeps one."
# What a report says of the columns that were treated in each way.
_NOTES = {
    "one-hot": "One-hot encoded, with the number of features: {}.",
    "pooled": "Rare categories share one feature, with their number: {}. --keep COLUMN gives each its own.",
    "missing": "A gap is a category of its own, with the number of gaps: {}.",
    "filled": "Gaps are filled with the training rows' median, with their number: {}.",
    "respelled": "Spellings that differ in case or a final period are merged, with their number: {}. "
    "--keep COLUMN keeps them apart.",
}
_NAMING_NOTES = {
    "ids": "Left out as ids: {}. " + _KEEP,
    "names": "Left out as ids, names or free text: {}. " + _KEEP,
    "empty": "Left out as empty: {}.",
    "dates": "Dates are read as years since 1970: {}.",
    "units": "Read as numbers without their unit: {}.",
}


class _TrainingTable:
    def __init__(self, sheet: Sheet, options: Columns) -> None:
        if options.target is None and not options.unlabelled:
            choice = f"one of {listed(sheet.names)}" if sheet.has_header else f"a position from 1 to {sheet.width}"
            raise ValueError(f"{sheet.path} is a table: give {choice} with --target COLUMN.")
        self.sheet, self.notes = sheet, list(sheet.notes)
        self.target = None if options.target is None else sheet.find(options.target)
        self._kept = {sheet.find(name) for name in options.keep}
        self._declared = {sheet.find(name) for name in options.categorical}
        ignored = {sheet.find(name) for name in options.ignore} - {self.target}
        sheet.load()
        if not sheet.n_rows:
            raise ValueError(f"{sheet.path} has no rows of data.")
        refuse_unnamed(sheet)
        if not sheet.names[0] and self.target != 0:
            self.notes.append("The first column has no name, and is left out as an index.")
        self._places = [k for k, name in enumerate(sheet.names) if (name or k == self.target) and k not in ignored]
        self._read_cells(options.decimal)
        self._counts: dict[str, dict[str, int]] = defaultdict(dict)
        self._treated: dict[str, list[str]] = defaultdict(list)
        self._units: dict[int, str] = {}
        self._dates: dict[int, str] = {}

    def _read_cells(self, decimal: str | None) -> None:
        sheet = self.sheet
        self._nominal = set(sheet.declared_categories) - {self.target}
        cast = [k for k in self._places if k not in self._declared and k not in self._nominal]
        self._numbers, self._texts, self._notation = read_plain_numbers(sheet, cast, decimal, None)
        self._column = {k: column for column, k in enumerate(cast)}
        named_as_ids = {k for k in self._places if kinds.is_id_name(sheet.names[k])} - self._kept - {self.target}
        as_text = self._declared | self._nominal | named_as_ids
        self._texts |= sheet.texts([k for k in self._places if k in as_text and k not in self._texts])
        self._ids = {k for k in named_as_ids if not kinds.has_fractions(self._texts[k], self._notation.decimal)}
        for k in self._ids:
            self._column.pop(k, None)
        if self._notation.decimal == ",":
            self.notes.append("A comma is read as the decimal mark, and a point as separating thousands.")

    def read_target(self) -> targets.Target | None:
        if (k := self.target) is None:
            return None
        if k in self._column and targets.is_exact(self._numbers[:, self._column[k]]):
            return targets.from_numbers(self._numbers[:, self._column[k]])
        texts = self._texts.get(k) or self.sheet.texts([k])[k]
        with self.sheet.reading(k, "Correct it, or name the column with --categorical."):
            target, variants = targets.read_target(texts, self._notation.decimal, k in self._declared | self._kept)
        if variants:
            self._counts["respelled"][self.sheet.names[k]] = len(variants)
        return target

    def ends_in_sums(self) -> bool:
        """Whether the last row holds the sums of most columns of numbers."""
        above, last = self._numbers[:-1], self._numbers[-1]
        if len(above) < _LEAST_SUMMED_ROWS:
            return False
        is_sum = [
            np.isclose(np.nansum(above[:, column]), last[column], rtol=1e-6, atol=0)
            for column in np.flatnonzero(np.isfinite(last) & (np.abs(last) > np.abs(np.fmax.reduce(above))))
        ]
        return 2 * sum(is_sum) > np.isfinite(last).sum()

    def _is_numeric(self, k: int) -> bool:
        """Whether column `k` gives numbers. If so, they are now read."""
        if k not in self._column or k not in self._texts:
            return k in self._column
        texts, name, mark = self._texts[k], self.sheet.names[k], self._notation.decimal
        kind = kinds.kind_of(texts, mark)
        with self.sheet.reading(k, _REMEDY):
            if kind.name == "dates":
                self._numbers[:, self._column[k]], self._dates[k] = to_years(texts)
                self._treated["dates"].append(name)
            elif kind.name == "numbers":
                self._numbers[:, self._column[k]] = to_numbers(texts, mark, kind.unit)
        if kind.unit:
            self._units[k] = kind.unit
            self._treated["units"].append(name)
        return kind.name != "categories"

    def _why_left_out(self, k: int, is_numeric: bool, rows: np.ndarray, fitted: np.ndarray) -> str | None:
        sheet = self.sheet
        is_wanted = k in self._kept or k in self._declared
        if k in sheet.declared_index and not is_wanted:
            return "ids"
        if not is_numeric:
            if GAPS.issuperset(self._texts[k].values):
                return "empty"
            if is_wanted or not kinds.texts_identify_rows(self._texts[k], sheet.names[k]):
                return None
            return "ids" if k in self._ids else "names"
        numbers = self._numbers[:, self._column[k]]
        if np.isnan(numbers[fitted[0]]) and np.isnan(numbers[fitted]).all():
            return "empty"
        is_only_feature = len(self._places) == 1 if self.target is None else len(self._places) == 2
        if is_wanted or is_only_feature:
            return None
        name = sheet.names[k] if sheet.has_header else None
        return "ids" if kinds.numbers_identify_rows(numbers, rows, name, is_first=k == 0) else None

    def _categories(self, k: int, rows: np.ndarray, fitted: np.ndarray) -> tuple[list[str], bool]:
        texts, name = self._texts[k], self.sheet.names[k]
        gaps = {""} if k in self._declared else GAPS
        if k in self._declared or k in self._kept:
            known, n_rare, variants = sorted({"" if cell in gaps else cell for cell in texts.counts(fitted)}), 0, {}
        else:
            with self.sheet.reading(k, "Or keep them apart with --keep."):
                variants = {} if k in self._nominal else kinds.spellings(texts)
            known, n_rare = kinds.choose_categories(texts.counts(fitted), variants)
        n_gaps = sum(count for cell, count in texts.counts(rows).items() if cell in gaps)
        found = {"one-hot": len(known) + bool(n_rare), "pooled": n_rare, "missing": n_gaps, "respelled": len(variants)}
        for treatment, count in found.items():
            if count:
                self._counts[treatment][name] = count
        return known, n_rare > 0

    def _select(self, rows: np.ndarray, places: list[int]) -> np.ndarray:
        """A copy of these columns' numbers."""
        columns = self._numbers[:, [self._column[k] for k in places]]
        return columns if len(rows) == len(columns) else columns[rows]

    def _medians(self, places: list[int], fitted: np.ndarray) -> list[float]:
        medians, step = [], max(_MEDIAN_CELLS // len(fitted), 1)
        for start in range(0, len(places), step):
            columns = np.sort(self._select(fitted, places[start : start + step]).T)
            counts = (~np.isnan(columns)).sum(axis=1, keepdims=True)  # Gaps sort last.
            middle = np.take_along_axis(columns, np.hstack([(counts - 1) // 2, counts // 2]), axis=1)
            medians += middle.mean(axis=1).tolist()
        return medians

    def choose_features(self, rows: np.ndarray, fitted: np.ndarray) -> dict[int, bool]:
        """For each feature column, whether it gives numbers."""
        features = {}
        for k in self._places:
            if k != self.target:
                is_numeric = self._is_numeric(k)
                if reason := self._why_left_out(k, is_numeric, rows, fitted):
                    self._treated[reason].append(self.sheet.names[k])
                else:
                    features[k] = is_numeric
        if not features:
            raise ValueError(" ".join([f"{self.sheet.path} has no column to learn from.", *self.treatments()]))
        return features

    def encoder(self, features: dict[int, bool], rows: np.ndarray, fitted: np.ndarray, unit: str) -> TableEncoder:
        sheet, feature_of = self.sheet, {k: feature for feature, k in enumerate(features)}
        chosen = {feature_of[k]: self._categories(k, rows, fitted) for k in features if not features[k]}
        source = {
            "has_header": sheet.has_header,
            "width": sheet.width,
            "positions": list(features),
            "target": None if self.target is None else sheet.names[self.target],
            "target_position": self.target,
            "target_unit": unit,
            "decimal": self._notation.decimal,
            "grouped": self._notation.grouped,
        }
        return TableEncoder(
            [sheet.names[k] for k in features],
            {feature: known for feature, (known, _) in chosen.items()},
            pooled=[feature for feature, (_, is_pooled) in chosen.items() if is_pooled],
            fills=self._medians([k for k in features if features[k]], fitted),
            units={feature_of[k]: unit for k, unit in self._units.items() if k in features},
            dates={feature_of[k]: order for k, order in self._dates.items() if k in features},
            source=source,
        )

    def encode(self, encoder: TableEncoder, places: list[int], rows: np.ndarray, findings: Findings) -> np.ndarray:
        numeric = encoder.numeric
        numbers = self._select(rows, [places[k] for k in numeric])
        for feature in np.flatnonzero(np.isnan(numbers).any(axis=0)).tolist():
            encoder.fill(feature, numeric[feature], numbers[:, feature], findings)
        self._counts["filled"] = dict(findings.filled)
        codes = {}
        for k in encoder.categories:
            with self.sheet.reading(places[k], rows=rows):
                codes[k] = encoder.read_categories(k, self._texts[places[k]].take(rows), findings)
        return encoder.assemble(numbers, codes)

    def treatments(self) -> list[str]:
        notes = [note.format(counted(self._counts[key])) for key, note in _NOTES.items() if self._counts[key]]
        for key, note in _NAMING_NOTES.items():
            if names := self._treated[key]:
                notes.append(note.format(listed(names, most=len(names))))
        return notes


def _without_target(path: Path, present: np.ndarray) -> list[str]:
    if not present.any():
        raise ValueError(f"No row of {path} has a target.")
    return [] if present.all() else [f"Rows of {path.name} without a target are left out: {(~present).sum():,}."]


def _read_training_table(sheet: Sheet, options: Columns, holdout: Holdout | None) -> Dataset:
    table = _TrainingTable(sheet, options)
    target = table.read_target()
    rows, y = np.arange(sheet.n_rows), None
    if target is not None:
        table.notes += _without_target(sheet.path, target.present)
        rows, y = rows[target.present], target.values
    if rows[-1] == sheet.n_rows - 1 and table.ends_in_sums():
        table.notes.append("The last row holds the sums of the others, and is left out.")
        rows, y = rows[:-1], None if y is None else y[:-1]
    fitted, held = holdout.split(len(rows), y) if holdout else (np.arange(len(rows)), None)
    features = table.choose_features(rows, rows[fitted])
    encoder, findings = table.encoder(features, rows, rows[fitted], target.unit if target else ""), Findings()
    data = Dataset(table.encode(encoder, list(features), rows[fitted], findings), None if y is None else y[fitted])
    if held is not None:
        X_test = table.encode(encoder, list(features), rows[held], findings)
        data = data._replace(X_test=X_test, y_test=None if y is None else y[held])
    notes = (*table.treatments(), *findings.unknown_notes(), *table.notes)
    names = tuple(encoder.get_feature_names_out())
    return data._replace(features=names, notes=notes, encoder=encoder, filled=tuple(findings.filled))


def _read_test_table(sheet: Sheet, options: Columns, data: Dataset) -> Dataset:
    source = data.encoder.source
    labels = np.unique(data.y) if targets.has_text(data.y) else None
    table = FurtherTable(sheet, data.encoder, Columns(decimal=options.decimal), labels)
    if table.target is None and data.y is not None:
        raise ValueError(f"{sheet.path} has no column {source['target']!r} to score by. fastevo predict needs none.")
    sheet.load()
    if not sheet.n_rows:
        raise ValueError(f"{sheet.path} has no rows of data.")
    X, target = table.read()
    notes = (*data.notes, *table.notes())
    if target is None:
        return data._replace(X_test=X, notes=notes)
    notes += tuple(_without_target(sheet.path, target.present))
    return data._replace(X_test=X[target.present], y_test=target.values, notes=notes)


def read_tables(paths: list[Path], options: Columns, holdout: Holdout | None) -> Dataset:
    """Read a training table and perhaps a test table."""
    names = known_names(None, Columns(options.target))
    with open_sheet(paths[0], names, options.header) as sheet:
        data = _read_training_table(sheet, options, holdout)
    if len(paths) == 1:
        return data
    with open_sheet(paths[1], known_names(data.encoder, Columns(options.target)), options.header) as sheet:
        return _read_test_table(sheet, options, data)
