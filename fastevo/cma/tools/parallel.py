"""pycma's `EvalParallel2`."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from fastevo.cma.options import whole


class EvalParallel2:
    """Evaluates a list of points in other processes. Use it in a `with` block, or call `terminate`.

    Parameters
    ----------
    fitness_function : callable, optional
        The objective, unless each call names one. A lambda will do.
    number_of_processes : int, optional
        By default one for each core. With 0 or less, the points are evaluated here.

    Examples
    --------
    >>> with EvalParallel2(sum, 0) as evaluate:
    ...     evaluate([[1, 2], [3, 4]])
    [3, 7]
    """

    __module__ = "fastevo.cma"

    def __init__(
        self, fitness_function: Callable[..., Any] | None = None, number_of_processes: int | None = None
    ) -> None:
        from joblib.externals.loky import ProcessPoolExecutor  # slow to import

        self.fitness_function = fitness_function
        self.processes = None if number_of_processes is None else whole(max(number_of_processes, 0), "processes", 0)
        self._pool = None if self.processes == 0 else ProcessPoolExecutor(self.processes)

    def __call__(
        self,
        solutions: Iterable[Any],
        fitness_function: Callable[..., Any] | None = None,
        args: Iterable[Any] = (),
        timeout: float | None = None,
    ) -> list[Any]:
        """The values `fitness_function(x, *args)`. Waiting `timeout` seconds for one raises `TimeoutError`."""
        function, args = fitness_function or self.fitness_function, tuple(args)
        if function is None:
            raise ValueError("fitness_function must be given, to EvalParallel2 or to each call")
        if self._pool is None:
            return [function(x, *args) for x in solutions]
        futures = [self._pool.submit(function, x, *args) for x in solutions]
        return [future.result(timeout) for future in futures]

    def terminate(self) -> None:
        """End the processes."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()
