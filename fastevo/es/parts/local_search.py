"""Runs a local method as a part's probes.

The method is a deterministic generator, which yields points and is sent their values. So those values are all its
state, and it is restored by replaying them.
"""

import zlib
from collections.abc import Generator

import numpy as np

from fastevo._native.threads import single_threaded_blas
from fastevo._stored import Schema, State

type Asking[Result] = Generator[np.ndarray, np.ndarray, Result]


class LocalSearch[Outcome]:
    """A method under way, until it has an `outcome`."""

    schema = Schema("values checksum")

    def __init__(self, method: Asking[Outcome]) -> None:
        self._method = method
        self.asked = next(method)
        self.outcome: Outcome | None = None
        self.values: list[float] = []
        self.checksum = 0  # of the points whose values it has been sent
        self._sent = 0

    def wanted(self) -> np.ndarray:
        """The points that it has asked for, and has no values of."""
        return self.asked[len(self.values) - self._sent :]

    def answer(self, values: list[float]) -> None:
        self.values += values
        with np.errstate(all="ignore"), single_threaded_blas:
            while self.outcome is None and len(self.values) >= self._sent + len(self.asked):
                first = self._sent
                self._sent += len(self.asked)
                self.checksum = zlib.crc32(self.asked.tobytes(), self.checksum)
                try:
                    self.asked = self._method.send(np.array(self.values[first : self._sent]))
                except StopIteration as end:
                    self.outcome = end.value

    def state(self) -> State:
        return self.schema.dump(self)

    def replay(self, state: State) -> bool:
        """Take a new method to where `state` left off. False if it goes another way, as under other arithmetic."""
        saved = self.schema.read(state, "local search")
        self.answer(list(saved["values"]))
        return self.outcome is None and self.checksum == saved["checksum"]
