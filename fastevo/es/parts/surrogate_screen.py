"""Evaluates only as many candidates as it takes to confirm a surrogate's ranking."""

from typing import Self

import numpy as np

from fastevo._native.calls import resolve
from fastevo._stored import State
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.core.stages import on_one_thread
from fastevo.es.engine.covariance import LARGEST_FULL, Full
from fastevo.es.parts.surrogate import Surrogate, begin, next_rows_to_evaluate

_THREADED_VARIABLES = 5  # measured: from here on, the fits are large enough for OpenBLAS to start threads


class SurrogateScreen(Part):
    name = "surrogate"

    def start_run(self, search: Search) -> None:
        if not isinstance(search.run, Full) or search.space.n > LARGEST_FULL:
            raise ValueError(f"expensive=True needs the full model, and at most {LARGEST_FULL} variables")
        self._set_model(Surrogate.create(search.run, search.space))

    def _set_model(self, model: Surrogate) -> None:
        self.model = model
        kinds = Surrogate._numba_type_, Full._numba_type_
        self._first_rows = resolve(begin, *kinds)[0]
        self._next_rows = resolve(next_rows_to_evaluate, *kinds)[0]
        if model.n >= _THREADED_VARIABLES:
            self._first_rows = on_one_thread(self._first_rows)
            self._next_rows = on_one_thread(self._next_rows)

    def rows_to_evaluate(self, search: Search, is_first: bool) -> np.ndarray:
        count = self._first_rows(self.model, search.run) if is_first else 0
        count = count or self._next_rows(self.model, search.run)
        return self.model.rows[:count]

    def take_spares(self, search: Search, points: np.ndarray, values: np.ndarray) -> None:
        model, is_finite = self.model, np.isfinite(values)
        for point, value in zip(points[is_finite], values[is_finite], strict=True):
            slot = model.seen % model.capacity
            model.archive[slot] = point[model.searched]
            model.archive_values[slot] = value
            model.seen += 1

    def state(self) -> State:
        return self.model.state()

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        part = cls()
        part._set_model(Surrogate.from_state(state))
        return part
