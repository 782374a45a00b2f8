"""What a call of `minimize` knows of its evaluations, beyond what the optimiser does."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.optimize import OptimizeResult

from fastevo._stored import State, check_fields
from fastevo.es.core.progress import NO_LIMIT
from fastevo.es.core.search import Search
from fastevo.es.problem.variables import Variables
from fastevo.es.running.job import Failure, Report
from fastevo.es.running.record import Earlier, EarlierFailure, Record

# If so many evaluations fail before any succeeds, the objective is taken to be broken. Where each fails by a chance
# of two in three, that happens to one search in 3,000.
FIRST_EVALUATIONS = 20
_FIELDS = ("failures", "first_failure", "recalled", "held", "record")


class EvaluationLog:
    """Counts the failures, keeps the record, and answers for earlier evaluations."""

    def __init__(self, errors: str = "raise", record: Record | None = None, variables: Variables | None = None) -> None:
        if errors not in ("raise", "skip"):
            raise ValueError(f"errors must be 'raise' or 'skip', not {errors!r}")
        self.skips_errors = errors == "skip"
        self.record = record
        self.failures = 0
        self.first_failure: Failure | None = None
        self.recalled = 0  # earlier evaluations that the optimiser has counted, and the user's budget does not
        self.held: dict[int, tuple[np.ndarray, Report]] = {}  # finished, and waiting for their turn to be told
        self._variables = variables
        self._earlier: dict[bytes, Report] = {}
        self._has_succeeded = False  # in this call
        self._first_failures: list[Failure] = []

    def needs_reports(self) -> bool:
        """Whether bare values would not do."""
        return self.skips_errors or self.record is not None or bool(self._earlier)

    def fatal_error(self, report: Report) -> BaseException | None:
        """See a report as it arrives. Returns the error to end the search with, if any."""
        failure = report.failure
        if failure is None:
            self._has_succeeded = True
        elif not (self.skips_errors or failure.is_timeout):
            return failure.error
        elif not self._has_succeeded:
            self._first_failures.append(failure)
            if len(self._first_failures) == FIRST_EVALUATIONS:
                return self._first_error()
        return None

    def _first_error(self) -> BaseException:
        error = self._first_failures[0].error
        error.add_note(
            f"All of the first {len(self._first_failures)} evaluations failed, and this was the first error."
        )
        return error

    def check_any_succeeded(self, search: Search) -> None:
        """For a search that has ended within its first evaluations."""
        if self._first_failures and self.failures == search.progress.evaluations:
            raise self._first_error()

    def note(self, points: np.ndarray, reports: Sequence[Report], search: Search) -> None:
        """See the evaluations that the optimiser is about to be told of."""
        if self._earlier:
            is_new = np.array([self._recall(point) is None for point in points])
            self.count_recalled(len(points) - int(is_new.sum()), search)
            points, reports = points[is_new], list(compress(reports, is_new))
        for report in reports:
            if report.failure:
                self.failures += 1
                self.first_failure = self.first_failure or report.failure
        if self.record:
            self.record.add(points, reports)

    def remember(self, earlier: Earlier) -> None:
        """From now on, answer for these points."""
        self._earlier = dict(zip(map(self._key, earlier.points), earlier.reports, strict=True))

    def holds(self, ticket: int, point: np.ndarray) -> bool:
        """Whether `held` has the ticket's report, from before an interruption or from the earlier evaluations."""
        if ticket in self.held and not np.array_equal(self.held[ticket][0], point):
            del self.held[ticket]
        if report := self._recall(point):
            self.held[ticket] = point.copy(), report._replace(ticket=ticket)
        return ticket in self.held

    def _recall(self, point: np.ndarray) -> Report | None:
        return self._earlier.get(self._key(point)) if self._earlier else None

    def _key(self, point: np.ndarray) -> bytes:
        return (self._variables.canonical(point[None]) if self._variables else point).tobytes()

    def count_recalled(self, count: int, search: Search) -> None:
        self.recalled += count
        if search.progress.max_evals != NO_LIMIT and not search.space.is_single_point:
            search.progress.max_evals += count

    def present(self, result: OptimizeResult) -> OptimizeResult:
        """The optimiser's result or summary, in the user's terms."""
        result["nfail"] = self.failures
        result["first_error"] = self.first_failure and self.first_failure.error
        if self.recalled:
            result["nfev"] -= self.recalled
            if "history" in result:
                result["history"]["nfev"] = np.maximum(result["history"]["nfev"] - self.recalled, 0)
        if self._variables:
            self._variables.name_result(result)
        return result

    def state(self) -> State:
        return {
            "failures": self.failures,
            "first_failure": self.first_failure and str(self.first_failure),
            "recalled": self.recalled,
            "held": [
                [point, *report[:-1], report.failure and str(report.failure)] for point, report in self.held.values()
            ],
            "record": self.record and self.record.state(),
        }

    def restore(self, state: State, search: Search) -> None:
        """A record that the saved search kept goes on, and one that it did not keep begins now."""
        check_fields(state, _FIELDS, "checkpoint")
        self.failures = state["failures"]
        self.first_failure = state["first_failure"] and EarlierFailure(state["first_failure"])
        self.count_recalled(state["recalled"], search)
        for point, ticket, value, outputs, seconds, message in state["held"]:
            failure = message and EarlierFailure(message)
            self.held[ticket] = point, Report(ticket, value, outputs and tuple(outputs), seconds, failure)
        if state["record"]:
            self.record = Record(search.space.width, self._variables)
            self.record.restore(state["record"])
