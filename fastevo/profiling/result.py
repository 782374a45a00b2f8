"""`Profile`: all that was measured, as text and as JSON."""

import math
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastevo.profiling.assessment import Assessment
from fastevo.profiling.fits import Fit
from fastevo.profiling.forecast import Estimate, Forecast
from fastevo.profiling.peers import Comparison
from fastevo.svm import FitReport

_TIME_UNITS = ((2 * 86400, 86400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"), (0, 1, "s"))
_WIDTH = 100


def duration(seconds: float) -> str:
    length, unit = next((length, unit) for least, length, unit in _TIME_UNITS if seconds >= least)
    return f"{seconds / length:.3g} {unit}"


def plain(value: Any) -> Any:
    """`value` in Python's own types, as JSON needs them, with None for a number that is not finite."""
    match value:
        case np.generic() | np.ndarray():
            return plain(value.tolist())
        case dict():
            return {key: plain(entry) for key, entry in value.items()}
        case list() | tuple():
            return list(map(plain, value))
        case float() if not math.isfinite(value):
            return None
    return value


def bullets(items: Iterable[str]) -> list[str]:
    return [textwrap.fill(f"- {item}", _WIDTH, subsequent_indent="  ", break_on_hyphens=False) for item in items]


def _ranged(estimate: Estimate, show: Callable[[float], str]) -> str:
    return f"{show(estimate.expected)} ({show(estimate.low)} to {show(estimate.high)})"


def _facts(facts: dict[str, Any]) -> list[str]:
    return [f"{name:<18}{fact}" for name, fact in facts.items() if fact is not None]


def _verdict(comparison: Comparison) -> str:
    if comparison.seconds is None:
        return comparison.outcome
    spent, ratio = duration(comparison.seconds), f"{comparison.speed_up:,.1f}x"
    if comparison.agreement is None:
        return f"stopped at the limit of {spent}: speed-up over {ratio}"
    word = "agree" if comparison.agrees else "differ"
    return f"{spent}: speed-up {ratio}, predictions {word} ({comparison.agreement:.2%} the same)"


@dataclass(eq=False, repr=False)
class Profile:
    """What `profile` measured. It prints as a report.

    Attributes
    ----------
    n_samples, n_features : int
        Of the rows to fit.
    n_fitted, n_support : int or None
        The rows and support vectors of the largest finished fit. Under a budget it may be of a subsample.
        A linear model has no support vectors.
    model : estimator or None
        That fit's model, behind its scaler if there is one.
    fit_report : FitReport or None
        That fit's report, or that of the fit which Ctrl-C interrupted.
    seconds : dict
        Of what is no part of the fit: compilation, scoring and, on the command line, reading.
    score : float or None
        The `metric` on the test rows.
    scores : Assessment or None
        The confusion matrix or the errors, on the test rows or else on rows that a fit has not seen.
    linear_score : float or None
        For a kernel model, the `metric` of a default `LinearSVC` or `LinearSVR` on the same rows as `scores`.
    learning_curve : list
        Under a budget, each fit's `n_samples`, `seconds`, `n_support` and `score`.
    forecast : Forecast or None
        Of the whole fit, if the budget did not reach it.
    comparisons : list
        Each peer's `seconds`, `speed_up` and `agreement`.
    advice, notes : list of str
    """

    estimator: str
    metric: str
    n_samples: int
    n_features: int
    n_fitted: int | None = None
    n_support: int | None = None
    converged: bool = False
    interrupted: bool = False
    score: float | None = None
    scores: Assessment | None = None
    linear_score: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    model: Any = None
    fit_report: FitReport | None = None
    learning_curve: list[Fit] = field(default_factory=list)
    forecast: Forecast | None = None
    comparisons: list[Comparison] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """Plain numbers, strings and lists, ready for JSON."""
        fields = {name: value for name, value in vars(self).items() if name != "model"}
        columns = ("n_samples", "seconds", "n_support", "score")
        fields["learning_curve"] = [{key: getattr(fit, key) for key in columns} for fit in self.learning_curve]
        fields["comparisons"] = [comparison._asdict() for comparison in self.comparisons]
        fields["fit_report"] = self.fit_report and self.fit_report.as_dict()
        fields["forecast"] = self.forecast and {
            name: value._asdict() if isinstance(value, Estimate) else value
            for name, value in self.forecast._asdict().items()
        }
        fields["scores"] = self.scores and self.scores.as_dict()
        return plain(fields)

    def _summary(self) -> list[str]:
        fit = self.fit_report and duration(self.fit_report.total_seconds)
        if fit and self.n_fitted:
            fit += f" on {self.n_fitted:,} rows"
            fit += "" if self.n_support is None else f", {self.n_support:,} support vectors"
            fit += "" if self.converged else ", not converged"
        facts = {"estimator": self.estimator, "data": f"{self.n_samples:,} rows, {self.n_features:,} features"}
        spent = {name: duration(seconds) for name, seconds in self.seconds.items()}
        score = None if self.score is None else f"{self.score:.5f}"
        lines = ["Interrupted: this is the report so far."] * self.interrupted
        return lines + _facts({**facts, **spent, "fit": fit, f"test {self.metric}": score})

    def _curve(self) -> list[str]:
        lines = [f"{'rows':>11}{'seconds':>11}{'support':>11}{self.metric:>14}"]
        for fit in self.learning_curve:
            score = "" if fit.score is None else f"{fit.score:14.4f}"
            support = "-" if fit.n_support is None else f"{fit.n_support:,}"
            lines.append(f"{fit.n_samples:11,}{fit.seconds:11.4f}{support:>11}{score}")
        return ["Learning curve", *lines] if self.learning_curve else []

    def _prediction(self) -> list[str]:
        if not self.forecast:
            return []
        facts = {
            "time": _ranged(self.forecast.seconds, duration),
            "memory": _ranged(self.forecast.memory_bytes, lambda size: f"{size / 2**20:,.0f} MB"),
            "support vectors": self.forecast.n_support and _ranged(self.forecast.n_support, "{:,}".format),
        }
        return [f"Predicted for all {self.forecast.n_samples:,} rows", *_facts(facts)]

    def __repr__(self) -> str:
        sections = [
            self._summary(),
            self.scores.lines() if self.scores else [],
            [repr(self.fit_report)] if self.fit_report else [],
        ]
        sections += [self._curve(), self._prediction(), _facts({c.peer: _verdict(c) for c in self.comparisons})]
        for title, items in (("Notes", self.notes), ("Advice", self.advice)):
            sections.append([title, *bullets(items)] if items else [])
        return "\n\n".join("\n".join(lines) for lines in sections if lines)
