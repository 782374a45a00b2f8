"""Which kind of run comes next."""

from dataclasses import dataclass
from enum import StrEnum

from fastevo._stored import Schema
from fastevo.es.core.search import Search

# Shares of the evaluations for local runs, tuned on BBOB: while they hold the best value, and while they do not.
_SMOOTH_SHARES = 0.7, 0.3
_ROUGH_SHARES = 0.15, 0.1
_UNKNOWN_SHARES = 0.5, 0.25  # where no descent can show which it is
WIDE_CYCLE = 3  # of so many wide runs one is independent, so that the best point cannot trap them all
_MOST_SCANNED = 1000  # variables: a round of the scan is an n by n matrix
_MOST_DESCENDED = 40  # variables, unless evaluations are expensive: each step of a descent takes n³ operations


class Kind(StrEnum):
    """A run is CMA-ES, unless it begins with a local method."""

    FIRST = "first"  # from the start, at the initial spread
    POLISH = "polish"  # narrow, from a best point that no run has converged on
    SCAN = "scan"  # along every axis through the best point
    INTEGERS = "integers"  # over the integer neighbours of the best point
    DESCENT = "descent"  # quasi-Newton, from anywhere
    SCATTER = "scatter"  # a small population, from anywhere
    HOP = "hop"  # a small population, around the best point
    FUNNEL = "funnel"  # a large population, around the best point
    SMALL_INDEPENDENT = "small independent"  # from anywhere and to the end: does it agree with the best?
    LARGE_INDEPENDENT = "large independent"
    COUNTED = "counted"  # one of a number of restarts that the user has asked for


LOCAL = {Kind.DESCENT, Kind.SCATTER, Kind.HOP}
WIDE = {Kind.FUNNEL, Kind.LARGE_INDEPENDENT}
INDEPENDENT = {Kind.SMALL_INDEPENDENT, Kind.LARGE_INDEPENDENT}


def can_descend(search: Search) -> bool:
    return bool(search.space.is_plain) or not search.space.integer.any()


@dataclass
class Schedule:
    """What the runs so far have cost and shown, all plain values."""

    schema = Schema("""
        is_expensive descents rough_descents local_runs wide_runs local_evaluations wide_evaluations best_is_local
        has_scanned
    """)

    is_expensive: bool
    descents: int = 0
    rough_descents: int = 0
    local_runs: int = 0
    wide_runs: int = 0
    local_evaluations: int = 0
    wide_evaluations: int = 0
    best_is_local: bool = True  # whether no wide run was the first to reach the best value
    has_scanned: bool = False

    def close(self, kind: Kind, evaluations: int, has_gained: bool) -> None:
        """Take note of a finished run."""
        if kind in LOCAL:
            self.local_runs += 1
            self.local_evaluations += evaluations
        elif kind in WIDE:
            self.wide_runs += 1
            self.wide_evaluations += evaluations
        if has_gained and kind in LOCAL | WIDE:
            self.best_is_local = kind in LOCAL

    def choose(self, search: Search, last: Kind) -> Kind:
        """While independent runs agree the objective may have one minimum, and more of them soon end the search."""
        agreeing = search.restarts.agreeing
        if last == Kind.FIRST and agreeing and not self.is_expensive:
            return Kind.SMALL_INDEPENDENT
        if last in INDEPENDENT and agreeing > 1:
            return Kind.LARGE_INDEPENDENT if last == Kind.SMALL_INDEPENDENT else Kind.SMALL_INDEPENDENT
        if not self.has_scanned and search.space.n <= _MOST_SCANNED and search.progress.best_evaluation:
            return Kind.SCAN
        may_descend = can_descend(search) and (self.is_expensive or search.space.n <= _MOST_DESCENDED)
        is_smooth = may_descend and self.rough_descents <= max(self.descents / 2, 1)
        shares = _SMOOTH_SHARES if is_smooth else _ROUGH_SHARES
        leading, trailing = shares if may_descend else _UNKNOWN_SHARES
        share = leading if self.best_is_local else trailing
        if self.local_evaluations > share * (self.local_evaluations + self.wide_evaluations):
            return Kind.LARGE_INDEPENDENT if (self.wide_runs + 1) % WIDE_CYCLE == 0 else Kind.FUNNEL
        if is_smooth:
            return Kind.DESCENT
        return Kind.HOP if self.local_runs % 2 else Kind.SCATTER
