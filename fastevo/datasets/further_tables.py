"""A table that follows the training table: one to score, or one to predict."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastevo.datasets import targets
from fastevo.datasets.cells import MarkEvidence, Notation, Texts, listed
from fastevo.datasets.dataset import Columns
from fastevo.datasets.encoder import Findings, TableEncoder
from fastevo.datasets.sheet import Sheet

_SAMPLE_CELLS, _SAMPLE_COLUMNS = 4000, 200  # in which the decimal mark mostly shows
_MOST_COUNTED = 100  # columns that a note names


def counted(counts: Mapping[str, int]) -> str:
    """Columns with a count each."""
    entries = [f"{name!r} ({count:,})" for name, count in counts.items()]
    more = f" and {len(entries) - _MOST_COUNTED:,} more columns" if len(entries) > _MOST_COUNTED else ""
    return ", ".join(entries[:_MOST_COUNTED]) + more


def _evidence(sheet: Sheet, texts: Mapping[int, Texts]) -> MarkEvidence:
    return MarkEvidence({sheet.names[k]: column.values for k, column in texts.items()})


def read_plain_numbers(
    sheet: Sheet, places: Sequence[int], decimal: str | None, usual: Notation | None
) -> tuple[np.ndarray, dict[int, Texts], Notation]:
    """These columns' numbers, the texts of those that a cast cannot read whole, and the notation of the numbers."""
    notation = usual if usual and usual.certain else None
    if decimal:
        notation = Notation(decimal, grouped=True, certain=True)
    try:
        if notation is None:
            written = [k for k in places if k not in sheet.declared_numbers][:_SAMPLE_COLUMNS]
            notation = _evidence(sheet, sheet.texts(written, _SAMPLE_CELLS // max(len(written), 1))).proven()
        numbers = sheet.numbers(places, notation.decimal if notation else None)
        texts = sheet.texts([places[j] for j in np.flatnonzero(np.isinf(numbers).any(axis=0)).tolist()])
        if notation is None:
            evidence = _evidence(sheet, texts)
            notation = evidence.proven() or evidence.implied(sheet.comma_separated, usual) or usual or Notation(".")
    except ValueError as error:
        raise ValueError(f"{sheet.path}: {error}") from error
    return numbers, texts, notation


def refuse_unnamed(sheet: Sheet) -> None:
    """Only the first column, where pandas and R write their index, may hold values under no name."""
    for k, texts in sheet.texts([k for k, name in enumerate(sheet.names) if k and not name]).items():
        with sheet.reading(k):
            for cell in filter(None, texts.values):
                raise texts.error(cell, "the row has more fields than the header has names.")


def known_names(encoder: TableEncoder | None, options: Columns) -> list[str]:
    """The names by which a further table's header is found."""
    names = [name for name in (options.target, *options.ignore) if name]
    if encoder is not None and (encoder.source is None or encoder.source["has_header"]):
        names += encoder.names
    return names


class FurtherTable:
    """Reads the rows that `sheet` has in view as `encoder`'s features, and their target if the file has one.

    `labels` are the training rows' classes, if they have any.
    """

    def __init__(self, sheet: Sheet, encoder: TableEncoder, options: Columns, labels: np.ndarray | None) -> None:
        self._sheet, self._encoder, self._decimal, self._labels = sheet, encoder, options.decimal, labels
        source = encoder.source or {}
        self._notation = Notation(source["decimal"], source["grouped"]) if source else None
        self._target_unit = source.get("target_unit", "")
        self._findings = Findings()
        self._by_name = sheet.has_header and source.get("has_header", True)
        self.target = None if options.target is None else sheet.find(options.target)
        ignored = {sheet.find(name) for name in options.ignore}
        self._places = (
            self._places_by_name(source, ignored) if self._by_name else self._places_in_order(source, ignored)
        )

    def _places_by_name(self, source: Mapping[str, Any], ignored: set[int]) -> list[int]:
        sheet, names = self._sheet, self._encoder.names
        places = [sheet.named(name) for name in names]
        if missing := [name for name, k in zip(names, places, strict=True) if k is None]:
            raise ValueError(f"{sheet.path} has no column {listed(missing)}. Its header reads: {listed(sheet.names)}.")
        if (
            self.target is None
            and source.get("target")
            and (k := sheet.named(source["target"])) not in {*places, *ignored}
        ):
            self.target = k
        return [k for k in places if k is not None]

    def _places_in_order(self, source: Mapping[str, Any], ignored: set[int]) -> list[int]:
        width, target = self._sheet.width, source.get("target_position")
        if width == source.get("width") and self.target in (None, target) and ignored.isdisjoint(source["positions"]):
            self.target = None if target in ignored else target  # It is laid out as the training file was.
            return source["positions"]
        places = [k for k in range(width) if k != self.target and k not in ignored]
        if self.target is None and target is not None and len(places) == source["width"]:
            self.target = places[target]
        try:
            return [places[k] for k in self._encoder.positions(len(places))]
        except ValueError as error:
            raise ValueError(f"{self._sheet.path}: {error} Name any others with --target or --ignore.") from error

    def read(self) -> tuple[Any, targets.Target | None]:
        sheet, encoder, numeric = self._sheet, self._encoder, self._encoder.numeric
        refuse_unnamed(sheet)
        places = [self._places[k] for k in numeric]
        is_numeric_target = self.target is not None and not targets.has_text(self._labels)
        cast = [*places, self.target] if self.target is not None and is_numeric_target else places
        numbers, texts, self._notation = read_plain_numbers(sheet, cast, self._decimal, self._notation)
        dated = [self._places[k] for k in encoder.dates or () if self._places[k] not in texts]
        texts |= sheet.texts([*dated, *(self._places[k] for k in encoder.categories)])
        mark, codes = self._notation.decimal, {}
        for feature, (k, place) in enumerate(zip(numeric, places, strict=True)):
            with sheet.reading(place):
                if place in texts:
                    numbers[:, feature] = encoder.read_numbers(k, texts[place], mark)
                encoder.fill(feature, k, numbers[:, feature], self._findings)
        for k in encoder.categories:
            with sheet.reading(self._places[k]):
                codes[k] = encoder.read_categories(k, texts[self._places[k]], self._findings)
        X = encoder.assemble(numbers[:, : len(places)], codes)
        if self.target is None:
            return X, None
        if is_numeric_target and targets.is_exact(numbers[:, -1]):
            return X, targets.from_numbers(numbers[:, -1])
        with sheet.reading(self.target, "Correct it, or predict without scores: name the column with --ignore."):
            column = sheet.texts([self.target])[self.target]
            return X, targets.read_target_like(column, mark, self._target_unit, self._labels)

    def notes(self) -> list[str]:
        """What the rows read so far have shown."""
        sheet, findings = self._sheet, self._findings
        notes = list(sheet.notes)
        if sheet.n_blank_rows:
            notes.append(f"Rows in which every cell is blank are skipped: {sheet.n_blank_rows:,}.")
        if not self._by_name:
            notes.append("Its columns are matched with the model's by their order.")
        if self._notation and self._notation.decimal == ",":
            notes.append("A comma is read as the decimal mark.")
        if findings.filled:
            notes.append(f"Gaps are filled with the training rows' median: {counted(findings.filled)}.")
        notes += findings.unknown_notes()
        return [f"{sheet.path.name}: {note}" for note in notes]
