"""The picture of a `fastevo.profiling.Profile`."""

from typing import TYPE_CHECKING, Any

from fastevo._extras import require

if TYPE_CHECKING:
    from fastevo.profiling import Profile
    from fastevo.svm import FitReport

_MAIN, _SECOND = "tab:blue", "tab:orange"


def _phases(axes: Any, report: FitReport) -> None:
    bars = axes.barh(list(report.seconds), list(report.seconds.values()), color=_MAIN)
    total = max(report.total_seconds, 1e-9)
    axes.bar_label(bars, [f"{spent / total:.0%}" for spent in report.seconds.values()], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.locator_params(axis="x", nbins=5)
    axes.set(title="Time by phase", xlabel="seconds")


def _twin(axes: Any, first: str, second: str) -> Any:
    axes.set_ylabel(first, color=_MAIN)
    twin = axes.twinx()
    twin.set_ylabel(second, color=_SECOND)
    return twin


def _convergence(axes: Any, report: FitReport, is_linear: bool) -> None:
    seconds, gap, active = report.trace.T
    axes.semilogy(seconds[gap > 0], gap[gap > 0], ".-", color=_MAIN, markersize=4)
    axes.locator_params(axis="x", nbins=5)
    axes.set(title="Convergence", xlabel="seconds")
    twin = _twin(axes, "relative duality gap" if is_linear else "KKT gap", "active variables")
    twin.step(seconds, active, where="post", color=_SECOND, alpha=0.7)
    twin.set_ylim(bottom=0)


def _scaling(axes: Any, profile: Profile) -> None:
    rows, seconds = zip(*((fit.n_samples, fit.seconds) for fit in profile.learning_curve), strict=True)
    axes.loglog(rows, seconds, "o-", color=_MAIN, label="measured")
    if profile.forecast:
        span, (expected, low, high) = (rows[-1], profile.n_samples), profile.forecast.seconds
        axes.plot(span, (seconds[-1], expected), "--", color=_MAIN, label="predicted")
        axes.fill_between(span, (seconds[-1], low), (seconds[-1], high), color=_MAIN, alpha=0.2, linewidth=0)
    axes.set(title="Scaling", xlabel="rows", ylabel="seconds")
    axes.legend()


def _learning(axes: Any, profile: Profile) -> None:
    fits = profile.learning_curve
    scored = [fit for fit in fits if fit.score is not None]
    axes.semilogx([fit.n_samples for fit in scored], [fit.score for fit in scored], "o-", color=_MAIN)
    axes.set(title="Learning curve", xlabel="rows", ylabel=profile.metric)
    if profile.n_support is None:
        return
    twin = _twin(axes, profile.metric, "support vectors")
    twin.plot([fit.n_samples for fit in fits], [fit.n_support for fit in fits], "s-", color=_SECOND)
    twin.set_ylim(bottom=0)


def plot_profile(profile: Profile) -> Any:
    """A Matplotlib figure of the fit's phases and convergence and, under a budget, of how it scales.

    Examples
    --------
    >>> from fastevo.profiling import profile
    >>> from fastevo.svm import SVC
    >>> plot_profile(profile(SVC(), [[0], [1]], [0, 1])).axes[0].get_title()
    'Time by phase'
    """
    if profile.fit_report is None:
        raise ValueError("The profile was interrupted before its first fit, so there is nothing to draw.")
    rows = 2 if profile.learning_curve else 1
    figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 3.8 * rows), layout="constrained")
    panels = figure.subplots(rows, 2).ravel()
    figure.suptitle(f"{profile.estimator} on {profile.n_samples:,} rows of {profile.n_features:,} features")
    _phases(panels[0], profile.fit_report)
    _convergence(panels[1], profile.fit_report, profile.estimator.startswith("Linear"))
    if profile.learning_curve:
        panels[0].set_title(f"Time by phase, on {profile.n_fitted:,} rows")
        _scaling(panels[2], profile)
        _learning(panels[3], profile)
    return figure
