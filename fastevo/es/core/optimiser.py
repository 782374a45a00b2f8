"""The one optimiser that every interface drives: it hands out points and takes their results."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo.es.core.part import Incumbent, Part
from fastevo.es.core.result import full_result
from fastevo.es.core.search import Search
from fastevo.es.core.tickets import INJECTED, NOT_LEARNED, Batch, Candidate, Evaluation, Round, sample_spares
from fastevo.es.engine.termination import reasons
from fastevo.es.problem.constraints import ConstraintValues

_BEST_POINT = Incumbent()
_FRESH_SHARE = 0.5  # of a population, that an update waits for; tuned on ellipsoids with 4 to 40 jobs in flight


class Optimiser:
    """A search, its parts, and the tickets of the points that are being evaluated.

    The search waits for one `Round` of points at a time. Results may come in any order. A result that is no row of the
    current population takes the place of a row that has none, so the distribution always learns from a whole
    population's worth, and a point that never comes back holds nothing up.
    """

    def __init__(self, search: Search, parts: Sequence[Part] = (), is_new: bool = True) -> None:
        self.search = search
        self._set_parts(parts)
        self.next_ticket = 0
        self.round: Round | None = None
        self.outside: dict[int, Candidate] = {}  # handed out, and not of the round
        self.late: list[tuple[Candidate, Evaluation]] = []  # their results, until a population takes them
        self.spares: list[Candidate] = []  # drawn, and not yet handed out
        self.injected: list[np.ndarray] = []
        if is_new:
            for part in parts:
                part.start_run(search)

    def _set_parts(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.incumbent = _BEST_POINT
        self.is_plain = True
        for part in parts:
            if isinstance(part, Incumbent):
                self.incumbent = part
            if part.follows_generations:
                self.is_plain = False
            part.link(parts)

    def replace_parts(self, parts: Sequence[Part]) -> None:
        """Go on with other parts. Every ticket stays valid."""
        if self.round and not self.round.is_population():
            self._detach(self.round)
            self.round = None
            self.search.run.is_sampled = 0
        new = [part for part in parts if part not in self.parts]
        self._set_parts(parts)
        for part in new:
            part.start_run(self.search)

    # Handing out points.

    def ask(self, limit: int | None = None) -> Batch:
        """Up to `limit` points that the search is waiting for. There are none while all are being evaluated."""
        round_ = self.round or self._open_round()
        if round_ is None:
            return self._hand_out([])
        tickets = round_.serve(limit)
        if self.injected and round_.is_population():
            for ticket in tickets[: len(self.injected)]:
                self.search.set_row(ticket - round_.tickets.start, self.injected.pop(0), None, True)
        return Batch(tickets, round_.points_of(tickets))

    def ask_spare(self, count: int) -> Batch:
        """`count` more points from the current distribution, for workers that would otherwise be idle."""
        candidates = [Candidate(point, None, INJECTED) for point in self.injected[:count]]
        del self.injected[:count]
        for part in self.parts:
            while len(candidates) < count and (point := part.spare_point(self.search)) is not None:
                candidates.append(Candidate(point, None, NOT_LEARNED))
        missing = count - len(candidates)
        while len(self.spares) < missing:
            self.spares += sample_spares(self.search.run, self._sample)
        candidates += self.spares[:missing]
        del self.spares[:missing]
        return self._hand_out(candidates)

    def ask_final(self, limit: int | None = None) -> Batch:
        """Once the search has ended: the next points, if any, that value its answer."""
        points = self.incumbent.final_points(self.search)
        return self._hand_out([]) if points is None else self.admit(points[:limit], learn=False)

    def admit(self, points: np.ndarray, learn: bool = True) -> Batch:
        """Give tickets to points from elsewhere, so that their results can be told."""
        return self._hand_out([Candidate(point.copy(), None, INJECTED if learn else NOT_LEARNED) for point in points])

    def inject(self, points: np.ndarray) -> None:
        """Have these points handed out in place of the next samples."""
        self.injected += list(points.copy())

    def outstanding(self) -> Batch:
        """All that has been handed out, and has no result."""
        tickets = [*self.outside, *(self.round.outstanding() if self.round else ())]
        return Batch(tickets, self._points_of(tickets))

    def withdraw(self, tickets: Iterable[int]) -> None:
        """These will get no result. Those that the search is waiting for are handed out again."""
        again = []
        for ticket in tickets:
            if candidate := self.outside.pop(ticket, None):
                for part in self.parts:
                    part.withdrawn(candidate.point)
            else:
                again.append(ticket)
        if again and self.round:
            self.round.unserved = sorted({*again, *self.round.unserved})

    def correct(self, ticket: int, point: np.ndarray) -> None:
        """The point that was evaluated for a sample is this one, which differs by rounding."""
        if ticket in self.outside:
            self.outside[ticket].point = point.copy()
        elif self.round and self.round.is_population():
            self.round.points[ticket - self.round.tickets.start] = point

    def check_probe(self) -> None:
        """Drop a restored probe that its part no longer wants, as when a descent could not be replayed."""
        round_ = self.round
        if round_ and round_.prober is not None:
            wanted = self.parts[round_.prober].probe(self.search)
            if wanted is None or not np.array_equal(wanted, round_.points):
                self._detach(round_)
                self.round = None

    def _hand_out(self, candidates: list[Candidate]) -> Batch:
        tickets = range(self.next_ticket, self.next_ticket + len(candidates))
        self.next_ticket = tickets.stop
        self.outside.update(zip(tickets, candidates, strict=True))
        return Batch(tickets, self._points_of(tickets))

    def _points_of(self, tickets: Sequence[int]) -> np.ndarray:
        points, round_ = np.empty((len(tickets), self.search.space.width)), self.round
        for row, ticket in enumerate(tickets):
            if ticket in self.outside:
                points[row] = self.outside[ticket].point
            elif round_ and ticket in round_.tickets and ticket not in round_.results:
                points[row] = round_.points[ticket - round_.tickets.start]
            else:
                raise ValueError(f"ticket {ticket} is not outstanding")
        return points

    def _set_round(self, points: np.ndarray, rows: np.ndarray | None = None, prober: int | None = None) -> Round:
        self.round = round_ = Round(self.next_ticket, points, rows, prober)
        self.next_ticket = round_.tickets.stop
        return round_

    def _open_probe(self) -> Round | None:
        for place, part in enumerate(self.parts):
            if (points := part.probe(self.search)) is not None:
                return self._set_round(points, prober=place)
        return None

    def _open_round(self) -> Round | None:
        """None if a screen has ranked a whole generation from what it knew."""
        search = self.search
        run = search.run
        if run.is_sampled:  # the fused loop has left off within a generation
            round_ = self._set_round(run.points)
            for row in range(run.evaluated):
                round_.results[round_.tickets[row]] = Evaluation(run.values.item(row), None)
            round_.unserved = round_.tickets[run.evaluated :]
            return round_
        if self.parts and self._open_probe():
            return self.round
        if self.is_plain:
            search.sample()
        else:
            self._sample()
            search.constraints = search.constraints and search.constraints.unknown(run.popsize)
            for part in self.parts:
                part.after_sampling(search)
            if self._screen(is_first=True):
                return self.round
        return self._set_round(run.points)

    def _sample(self) -> None:
        self.search.sample()
        for part in self.parts:
            part.complete_sample(self.search)

    def _screen(self, is_first: bool) -> bool:
        """Let a screen open its next round, or end the generation. False if there is no screen."""
        search = self.search
        for part in self.parts:
            if (rows := part.rows_to_evaluate(search, is_first)) is not None:
                if rows.size:
                    self._set_round(search.run.points[rows], rows.copy())
                else:
                    self._update()
                return True
        return False

    # Taking results.

    def tell(self, tickets: Sequence[int], values: np.ndarray, constraints: ConstraintValues | None = None) -> None:
        """Take the results of any outstanding tickets, in any order."""
        search, round_ = self.search, self.round
        if constraints is not None:
            self._check_columns(constraints)
        elif search.constraints is not None:
            constraints = search.constraints.unknown(len(values))
        if round_ is None or tickets != round_.tickets or round_.results or self.late:
            self._tell_each(tickets, values, constraints)
        elif self.is_plain and round_.prober is None:
            search.take_values(values)
            self.round = None
            if self.spares:
                self.spares = []
        else:
            self._count(round_.points, values, constraints)
            self._close_round(round_, values, None if constraints is None else constraints.g)

    def _check_columns(self, constraints: ConstraintValues) -> None:
        search = self.search
        if search.constraints is None:
            search.constraints = constraints.unknown(search.run.popsize)
        search.constraints = search.constraints._replace(names=constraints.names)
        before, now = len(search.constraints.equality), len(constraints.equality)
        if now != before:
            raise ValueError(f"the constraints gave {before} values for each point before, and now {now}")

    def _count(self, points: np.ndarray, values: np.ndarray, constraints: ConstraintValues | None) -> None:
        self.incumbent.note(self.search, points, values, constraints)
        self.search.progress.evaluations += len(values)
        for part in self.parts:
            part.observe(self.search, points, values, constraints)

    def _tell_each(self, tickets: Sequence[int], values: np.ndarray, constraints: ConstraintValues | None) -> None:
        if not len(set(tickets)) == len(tickets) == len(values):
            raise ValueError("each ticket needs exactly one value")
        self._count(self._points_of(tickets), values, constraints)
        round_ = self.round
        for row, (ticket, value) in enumerate(zip(tickets, values.tolist(), strict=True)):
            evaluation = Evaluation(value, None if constraints is None else constraints.g[row].copy())
            if candidate := self.outside.pop(ticket, None):
                if candidate.generation != NOT_LEARNED:
                    self.late.append((candidate, evaluation))
            elif round_:
                round_.results[ticket] = evaluation
        if round_ is None and len(self.late) >= self.search.run.popsize:
            round_ = self._open_round()
        if round_ is None:
            return
        if round_.rows is not None:
            self._give_late_to_screen()
        elif self.late and round_.is_population():
            self._fill_population(round_)
        if len(round_.results) == len(round_.tickets):
            results = [round_.results[ticket] for ticket in round_.tickets]
            g = None
            if self.search.constraints is not None:  # a result may have come before the first that had any
                unknown = self.search.constraints.unknown(1).g[0]
                g = np.array([unknown if result.g is None else result.g for result in results])
            self._close_round(round_, np.array([result.value for result in results]), g)

    def _give_late_to_screen(self) -> None:
        """A screen ranks only its own rows, but its model can learn from any."""
        if self.late:
            points = np.array([candidate.point for candidate, _ in self.late])
            values = np.array([evaluation.value for _, evaluation in self.late])
            self.late = []
            for part in self.parts:
                part.take_spares(self.search, points, values)

    def _fill_population(self, round_: Round) -> None:
        """If there are enough late results, put them in the rows that have none."""
        run, results = self.search.run, round_.results
        count = len(results) + len(self.late)
        if count < run.popsize:
            return
        # Stale steps all point back the way that the mean came. Alone, they would make the covariance collapse.
        stale = sum(0 <= candidate.generation < run.generation for candidate, _ in self.late)
        if count - stale < _FRESH_SHARE * run.popsize:
            return
        self._detach(round_)
        # Of more than a population, the best and the worst teach the most.
        pool: list[tuple[int | Candidate, Evaluation]] = [*results.items(), *self.late]
        pool.sort(key=lambda pair: self._merit(pair[1]))
        del pool[run.parents : run.parents + count - run.popsize]
        self.late = []
        round_.results = {source: result for source, result in pool if not isinstance(source, Candidate)}
        free = [ticket for ticket in round_.tickets if ticket not in round_.results]
        self._locate([source for source, _ in pool if isinstance(source, Candidate) and source.position is None])
        for source, result in pool:
            if isinstance(source, Candidate):
                ticket = free.pop()
                round_.results[ticket] = result
                row = ticket - round_.tickets.start
                self.search.set_row(row, source.point, source.position, source.generation != run.generation)

    def _locate(self, candidates: list[Candidate]) -> None:
        """Give these their positions. With bounds, one call takes as long for a point as for a population."""
        if candidates:
            points = np.array([candidate.point for candidate in candidates])
            positions = self.search.space.to_search(points, self.search.run.mean)
            for candidate, position in zip(candidates, positions, strict=True):
                candidate.position = position

    def _merit(self, evaluation: Evaluation) -> tuple[float, float]:
        """Lower is better: first the violation, then the value."""
        if not math.isfinite(evaluation.value):
            return math.inf, math.inf
        if evaluation.g is None or self.search.constraints is None:
            return 0.0, evaluation.value
        violation, _ = self.search.constraints._replace(g=evaluation.g[None]).violations()
        return violation.item(), evaluation.value

    def _detach(self, round_: Round) -> None:
        """Keep the round's outstanding tickets valid without it."""
        for ticket in round_.outstanding():
            row = ticket - round_.tickets.start
            if round_.is_population():
                self.outside[ticket] = Candidate.from_row(self.search.run, row)
            else:
                self.outside[ticket] = Candidate(round_.points[row].copy(), None, NOT_LEARNED)

    def _close_round(self, round_: Round, values: np.ndarray, g: np.ndarray | None) -> None:
        search = self.search
        self.round = None
        constraints = search.constraints
        if round_.prober is not None:
            probed = None if g is None or constraints is None else constraints._replace(g=g)
            self.parts[round_.prober].probed(search, values, probed)
            return
        rows = slice(None) if round_.rows is None else round_.rows
        search.run.values[rows] = values
        if constraints is not None:
            constraints.g[rows] = g
        if round_.rows is None:
            self._update()
        else:
            self._screen(is_first=False)

    def _update(self) -> None:
        """End a generation whose rows all have their values."""
        search, run, parts = self.search, self.search.run, self.parts
        run.keys[:] = run.values
        for part in parts:
            part.after_evaluation(search)
        search.count_generation()
        for part in parts:
            part.rank(search)
        run.convergence_vetoed = any(part.vetoes_convergence(search) for part in parts)
        search.stages.update(run)
        self.spares = []
        for part in parts:
            part.after_update(search)

    # Steering.

    def move(self, mean: np.ndarray | None = None, sigma: float | None = None) -> None:
        """Move the distribution's centre to a user's point, or change its step size."""
        run = self.search.run
        self._abandon_population(INJECTED)
        if mean is not None:
            run.mean[:] = self.search.space.to_search(mean)
        if sigma is not None:
            run.sigma = sigma

    def _abandon_population(self, generation: int) -> None:
        """What has been drawn so far is no longer of the current distribution."""
        if self.round and self.round.prober is None:
            self._detach(self.round)
            self.round = None
        self.search.run.is_sampled = 0
        self.spares = []
        for candidate in (*self.outside.values(), *(candidate for candidate, _ in self.late)):
            candidate.generation = min(candidate.generation, generation)

    def restart(self, point: np.ndarray | None = None) -> bool:
        """Follow a stopped run with another, if a part or the policy wants one. The policy's starts at `point`."""
        search = self.search
        if self.round:
            self._abandon_population(INJECTED)
        for part in self.parts:
            if (has_begun := part.restart(search)) is not None:
                break
        else:
            has_begun = search.restart(point)
        if has_begun:
            self._abandon_population(NOT_LEARNED)
            self.late = []
            for part in self.parts:
                part.start_run(search)
        return has_begun

    def results_in_round(self) -> int:
        """How many results the round under way has."""
        if self.round:
            return len(self.round.results)
        run = self.search.run
        return run.evaluated if run.is_sampled else 0

    def carry_on(self) -> bool:
        """Whether there is more to evaluate. After a run's stop, this lets the parts probe and restart."""
        search, round_, run = self.search, self.round, self.search.run
        if search.evaluations_left() <= 0:
            return False
        if self.results_in_round():
            return True  # so that the answer does not depend on how many results are told at a time
        if self.goal_reasons():
            return False
        if 0 < run.next_review <= run.generation and not run.stop:
            run.next_review = 0
            for part in self.parts:
                part.review(search)
        if not run.stop or (round_ and round_.prober is not None):
            return True
        return bool(self._open_probe()) or self.restart()

    def can_fuse(self) -> bool:
        """Whether the run may go on from here without tickets: in the fused loop, or by `Search.take_values`.

        If a part wants to probe first, it may not.
        """
        if not self.is_plain or self.round or self.late or self.injected or self.search.randn:
            return False
        self.spares = []
        return bool(self.search.run.is_sampled) or not self._open_probe()

    # The answer.

    def goal_reasons(self) -> list[str]:
        """The reasons to stop that no probe or restart overrules."""
        names = ["ftarget"] if self.incumbent.meets_target(self.search) else []
        for part in self.parts:
            names += part.stop_reasons(self.search)
        return names

    def stop_reasons(self) -> list[str]:
        """Every reason to stop that holds now, by pycma's names."""
        names = self.goal_reasons()
        if self.search.evaluations_left() <= 0 and "maxfevals" not in names:
            names.append("maxfevals")
        return names + reasons(self.search.run)

    def result(self, interruption: str | None = None) -> OptimizeResult:
        """The full result. `interruption` is a reason to stop that only the caller knows."""
        stop = self.stop_reasons()
        return full_result(self.search, self.parts, [interruption, *stop] if interruption else stop)
