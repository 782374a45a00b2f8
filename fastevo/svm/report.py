"""`FitReport`: where a fit's time and memory went."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastevo._stored import State, check_fields

PHASES = ("preparation", "selection", "kernel values", "SMO steps", "gradient updates")
_TRACE_LINES = 8


@dataclass(eq=False, repr=False)
class FitReport:
    """What a fit did. It prints as a table.

    Attributes
    ----------
    seconds : dict
        Wall time by phase. Preparation includes checking the input and, on first use, loading compiled code.
        Kernel values are those stored for working sets; gradient updates compute theirs without storing them.
        A linear SVM's phases are preparation and its two methods.
    integer_values, float32_values, float64_values : int
        Kernel values computed from dot products of each type.
    rounds, steps : int
        Working sets solved, and pair updates within them. For a linear SVM, checks of the gap and passes over the data.
    threads : int
    memory_bytes : int
        The solver's working memory, beyond the data and the model.
    free_support, bounded_support : int
        Support vectors with every multiplier below its bound, and the others.
    trace : ndarray of shape (entries, 3)
        Seconds, KKT gap and active variables as the fit went on; of the largest class pair, if there are several.
        For a linear SVM, the relative duality gap of whichever class was checked.
    """

    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    integer_values: int = 0
    float32_values: int = 0
    float64_values: int = 0
    rounds: int = 0
    steps: int = 0
    threads: int = 1
    memory_bytes: int = 0
    free_support: int = 0
    bounded_support: int = 0
    trace: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.float32))

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def kernel_values(self) -> int:
        return self.integer_values + self.float32_values + self.float64_values

    @property
    def values_a_second(self) -> float:
        if not self.kernel_values:
            return 0.0
        return self.kernel_values / max(self.seconds["kernel values"] + self.seconds["gradient updates"], 1e-9)

    @property
    def precision(self) -> str:
        if self.integer_values:
            return "integers, checked in float64"
        return "float32, checked in float64" if self.float32_values else "float64"

    def state(self) -> State:
        """What a stored model keeps."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> FitReport:
        check_fields(state, [each.name for each in fields(cls)], "fit report")
        return cls(**state)

    def as_dict(self) -> dict[str, Any]:
        """Plain numbers, strings and lists, ready for JSON."""
        derived = ("total_seconds", "kernel_values", "values_a_second", "precision")
        trace = dict(zip(("seconds", "gap", "active"), self.trace.T.tolist(), strict=True))
        return vars(self) | {name: getattr(self, name) for name in derived} | {"trace": trace}

    def __repr__(self) -> str:
        total = max(self.total_seconds, 1e-9)
        lines = [f"{'phase':<18}{'seconds':>9}{'share':>7}"]
        lines += [
            f"{name:<18}{spent:9.4f}{spent / total:7.0%}" for name, spent in (self.seconds | {"total": total}).items()
        ]
        facts = {
            "kernel values": f"{self.kernel_values:,} ({self.values_a_second / 1e6:,.0f} million a second)",
            "precision": self.precision,
            "rounds, steps": f"{self.rounds:,}, {self.steps:,}",
            "threads": self.threads,
            "working memory": f"{self.memory_bytes / 2**20:,.1f} MB",
            "support vectors": f"{self.free_support:,} free, {self.bounded_support:,} bounded",
        }
        if not self.kernel_values:
            del facts["kernel values"], facts["precision"]
        if "SMO steps" not in self.seconds:
            del facts["support vectors"]
        lines += ["", *(f"{name:<18}{fact}" for name, fact in facts.items())]
        lines += ["", f"{'seconds':>9}{'gap':>11}{'active':>11}"]
        shown = np.linspace(0, len(self.trace) - 1, min(len(self.trace), _TRACE_LINES)).astype(int)
        return "\n".join(lines + [f"{at:9.4f}{gap:11.2e}{active:11,.0f}" for at, gap, active in self.trace[shown]])
