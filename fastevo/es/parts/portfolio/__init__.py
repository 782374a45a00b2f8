"""What follows a run: local methods, and restarts of several kinds, each given evaluations as it earns them."""

from fastevo.es.parts.portfolio.part import Portfolio
from fastevo.es.parts.portfolio.schedule import can_descend

__all__ = ["Portfolio", "can_descend"]
