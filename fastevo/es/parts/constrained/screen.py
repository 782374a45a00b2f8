"""The surrogate under constraints.

The quadratic model learns the augmented Lagrangian with the active constraints held fixed, which is smooth, and whose
optimum is the constrained one. Linear models of the constraints tell where the others become active, and stand in for
the constraints' values in the rows that are not evaluated.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from fastevo._stored import Schema, State
from fastevo.es.core.part import Part
from fastevo.es.core.search import Search
from fastevo.es.parts.constrained.lagrangian import Lagrangian
from fastevo.es.parts.constrained.regression import fit_columns
from fastevo.es.parts.surrogate_screen import SurrogateScreen

_ROWS_A_COEFFICIENT = 3  # of a constraint's linear model


class ConstrainedScreen(SurrogateScreen):
    name = "constrained surrogate"
    schema = Schema("positions results")

    def link(self, parts: Sequence[Part]) -> None:
        self.lagrangian = next(part for part in parts if isinstance(part, Lagrangian))

    def start_run(self, search: Search) -> None:
        super().start_run(search)
        self.positions = np.zeros((0, search.space.n))  # the latest evaluations, oldest first
        self.results = np.zeros((0, 0))  # each one's value and columns

    def rows_to_evaluate(self, search: Search, is_first: bool) -> np.ndarray:
        run, model, constraints = search.run, self.model, search.constraints
        told = model.rows[: 0 if is_first else model.wanted].copy()
        if constraints is not None:
            self._fill_archive(search)
            self._remember(model.positions[told], np.column_stack([run.values[told], constraints.g[told]]))
            run.values[told] += self._smooth_terms(search, constraints.g[told])
        rows = super().rows_to_evaluate(search, is_first)
        if is_first and search.polytope:  # the last row may be the model's optimum
            run.points[-1:] = search.polytope.fold(run.points[-1:])
            model.positions[-1] = run.points[-1, search.space.coordinates()]
        if constraints is None or not len(self.results):
            return rows
        g = self._estimate_columns(search)
        smooth_terms = self._smooth_terms(search, g)
        if not rows.size:
            constraints.g[:] = g
            run.values[:] -= smooth_terms
        elif model.terms and self.lagrangian.last_g.size:
            keys = model.unit * model.predictions + self.lagrangian.penalty(g, constraints.equality) - smooth_terms
            order = np.argsort(keys)
            rows[:] = order[model.known[order] == 0][: rows.size]
        return rows

    def _smooth_terms(self, search: Search, g: np.ndarray) -> np.ndarray:
        assert search.constraints is not None
        lagrangian = self.lagrangian
        if not lagrangian.last_g.size:
            return np.where(np.isfinite(g).all(axis=1), 0.0, np.nan)
        with np.errstate(all="ignore"):
            return lagrangian.terms(g, lagrangian.is_active(lagrangian.last_g, search.constraints.equality))

    def _fill_archive(self, search: Search) -> None:
        """The coefficients change with each generation, and the values that the model is fitted to with them."""
        model, count = self.model, len(self.results)
        model.seen = count
        if count:
            model.archive[:count] = self.positions
            model.archive_values[:count] = self.results[:, 0] + self._smooth_terms(search, self.results[:, 1:])

    def _remember(self, positions: np.ndarray, results: np.ndarray) -> None:
        usable = np.isfinite(results).all(axis=1)
        earlier = self.results.reshape(len(self.results), results.shape[1])
        self.positions = np.vstack([self.positions, positions[usable][::-1]])[-self.model.capacity :]
        self.results = np.vstack([earlier, results[usable][::-1]])[-self.model.capacity :]

    def _estimate_columns(self, search: Search) -> np.ndarray:
        """The population's columns: the true ones where they are known, and otherwise the models'."""
        assert search.constraints is not None
        positions, latest = self.model.positions, slice(-_ROWS_A_COEFFICIENT * (search.space.n + 1), None)
        g = fit_columns(search, self.positions[latest], self.results[latest, 1:]).predict(positions)
        is_known = self.model.known == 1
        g[is_known] = search.constraints.g[is_known]
        for row in np.flatnonzero(is_known & np.isnan(g).any(axis=1)):  # the archive held it, or it has failed
            for slot in np.flatnonzero((self.positions == positions[row]).all(axis=1)):
                g[row] = self.results[slot, 1:]
        return g

    def state(self) -> State:
        return {"model": super().state(), "archive": self.schema.dump(self)}

    @classmethod
    def from_state(cls, state: State, search: Search) -> Self:
        part = super().from_state(state["model"], search)
        vars(part).update(cls.schema.read(state["archive"], cls.name))
        return part
