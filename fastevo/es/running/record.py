"""Every evaluation as columns for a data frame, and such columns read back as a search's start."""

import math
import re
from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from fastevo._stored import Schema, State
from fastevo._validation import real_array
from fastevo.es.problem.constraints import Outputs
from fastevo.es.problem.variables import Variables
from fastevo.es.running.job import Failure, Report

_OWN_COLUMNS = re.compile(r"fun|seconds|failure|constraint_\d+(_\d+)?")


class Record:
    """Evaluations, in the order in which the search learned of them."""

    schema = Schema("table rows sizes failures")

    def __init__(self, width: int, variables: Variables | None) -> None:
        if variables and (taken := [name for name in variables.declared if _OWN_COLUMNS.fullmatch(name)]):
            raise ValueError(f"variable {taken[0]!r} has the name of one of the record's own columns: rename it")
        self._variables = variables
        self._width = width
        self.table = np.empty((0, width + 2))  # a row holds the point, its value, its seconds and the outputs
        self.rows = 0
        self.sizes: list[int] = []  # of the constraints' outputs
        self.failures: list[list[Any]] = []  # rows, with their messages

    def add(self, points: np.ndarray, reports: Sequence[Report]) -> None:
        if not self.sizes and (outputs := next((report.outputs for report in reports if report.outputs), None)):
            self.sizes = [len(output) for output in outputs]
        shape = self.rows + len(points), self._width + 2 + sum(self.sizes)
        if shape[0] > len(self.table) or shape[1] > self.table.shape[1]:
            grown = np.full((2 * shape[0], shape[1]), np.nan)
            grown[: self.rows, : self.table.shape[1]] = self.table[: self.rows]
            self.table = grown
        for point, report in zip(points, reports, strict=True):
            row = np.concatenate([point, (report.value, report.seconds), *(report.outputs or ())])
            self.table[self.rows, : len(row)] = row
            if report.failure:
                self.failures.append([self.rows, str(report.failure)])
            self.rows += 1

    def columns(self) -> dict[str, np.ndarray]:
        table, width = self.table[: self.rows], self._width
        numbers = table.T.copy()
        if self._variables:
            columns = self._variables.to_columns(table[:, :width])
        else:
            columns = {f"x{i}": numbers[i] for i in range(width)}
        columns["fun"] = numbers[width]
        names = [
            f"constraint_{place}_{i}" if size > 1 else f"constraint_{place}"
            for place, size in enumerate(self.sizes)
            for i in range(size)
        ]
        columns.update(zip(names, numbers[width + 2 :], strict=True))
        columns["seconds"] = numbers[width + 1]
        columns["failure"] = np.full(self.rows, None)
        for row, message in self.failures:
            columns["failure"][row] = message
        return columns

    def state(self) -> State:
        return self.schema.dump(self) | {"table": self.table[: self.rows]}

    def restore(self, state: State) -> None:
        vars(self).update(self.schema.read(state, "record"))


class EarlierFailure(Failure):
    """One of which only the message was kept."""

    def __init__(self, message: str) -> None:
        super().__init__(RuntimeError(message))

    def __str__(self) -> str:
        return str(self.error)


class Earlier(NamedTuple):
    """Evaluations from before a search. The reports have no tickets."""

    points: np.ndarray
    reports: list[Report]

    def take(self, rows: np.ndarray) -> Earlier:
        return Earlier(self.points[rows], [self.reports[row] for row in rows])


def read_evaluations(table: Any, variables: Variables | None) -> Earlier:
    """From a dict of columns or a data frame. A value that its declared variable cannot take becomes NaN."""
    columns = _columns_of(table)
    names = list(variables.declared) if variables else _numbered(columns, "x{}") or ["x0"]
    if missing := [name for name in (*names, "fun") if name not in columns]:
        raise ValueError(f"evaluations lacks the column {missing[0]!r}: it has {list(columns)}")
    if len({len(column) for column in columns.values()}) > 1:
        raise ValueError("the columns of evaluations differ in length")
    points = variables.from_columns(columns) if variables else _numbers(columns, names)
    values = _numbers(columns, ["fun"])[:, 0].tolist()
    seconds = _numbers(columns, ["seconds"])[:, 0] if "seconds" in columns else np.full(len(values), math.nan)
    outputs = _outputs(columns) or [()] * len(values)
    reports = []
    for row, message in enumerate(columns.get("failure", [None] * len(values))):
        if isinstance(message, str) and message:
            reports.append(Report(-1, math.nan, None, seconds[row], EarlierFailure(message)))
        else:
            reports.append(Report(-1, values[row], outputs[row], seconds[row]))
    return Earlier(points, reports)


def _columns_of(table: Any) -> dict[str, list[Any]]:
    try:
        return {name: list(table[name]) for name in getattr(table, "columns", table)}
    except (TypeError, IndexError, KeyError) as error:
        raise ValueError("evaluations must be a data frame, or a dict of columns like result.evaluations") from error


def _numbered(columns: dict[str, Any], pattern: str) -> list[str]:
    return list(takewhile(columns.__contains__, map(pattern.format, count())))


def _numbers(columns: dict[str, list[Any]], names: list[str]) -> np.ndarray:
    return np.column_stack([real_array(columns[name], f"the column {name!r} of evaluations") for name in names])


def _outputs(columns: dict[str, list[Any]]) -> list[Outputs]:
    blocks = []
    for place in count():
        name = f"constraint_{place}"
        names = [name] if name in columns else _numbered(columns, name + "_{}")
        if not names:
            break
        blocks.append(_numbers(columns, names))
    return list(zip(*blocks, strict=True))
