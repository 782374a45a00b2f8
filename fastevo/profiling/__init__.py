"""How long an SVM takes on a data set, in how much memory, and what to change."""

from fastevo.profiling.forecast import Estimate, Forecast
from fastevo.profiling.result import Profile
from fastevo.profiling.scaling import standardizer
from fastevo.profiling.session import profile

__all__ = ["Estimate", "Forecast", "Profile", "profile", "standardizer"]
