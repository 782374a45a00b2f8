import os

import pytest
from fastevo.cma.optimization_tools import EvalParallel2


def test_values_come_in_order_from_other_processes_and_errors_come_back():
    with EvalParallel2(lambda x, shift: (x + shift, os.getpid()), 2) as evaluate:
        values, processes = zip(*evaluate(range(6), args=(10,)), strict=True)
        assert values == (10, 11, 12, 13, 14, 15) and os.getpid() not in processes
        with pytest.raises(ZeroDivisionError):
            evaluate([1, 0], lambda x: 1 / x)


@pytest.mark.parametrize("processes", [0, -1])
def test_without_processes_it_evaluates_here(cma, processes):
    with cma.optimization_tools.EvalParallel2(number_of_processes=processes) as evaluate:
        assert evaluate([1], lambda x: os.getpid()) == [os.getpid()]
        with pytest.raises(ValueError, match="fitness_function"):
            evaluate([1])
