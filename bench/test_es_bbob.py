"""The quality of the answers on COCO's suites and on MA-BBOB. They count evaluations, not time."""

import pytest

from bench import es_bbob
from bench.es_bbob import bbob, bipop, expensive, fastevo, many_affine, mixint, pycma

pytestmark = pytest.mark.full
SHORT, LONG = (100, 1000), (100, 1000, 10_000)
CASES = {  # the solver, the suite, the variables, the instances and the budgets
    "default-10": (fastevo, bbob, 10, 3, LONG),
    "default-5": (fastevo, bbob, 5, 2, LONG),
    "default-20": (fastevo, bbob, 20, 2, SHORT),
    "bipop-10": (bipop, bbob, 10, 2, LONG),
    "bipop-5": (bipop, bbob, 5, 2, LONG),
    "bipop-20": (bipop, bbob, 20, 2, SHORT),
    "pycma-10": (pycma, bbob, 10, 2, SHORT),
    "expensive-10": (expensive, bbob, 10, 3, SHORT),
    "expensive-long-10": (expensive, bbob, 10, 1, LONG),
    "mixint-10": (fastevo, mixint, 10, 2, LONG),
    "mixtures-default-10": (fastevo, many_affine, 10, 5, SHORT),
    "mixtures-bipop-10": (bipop, many_affine, 10, 5, SHORT),
}


@pytest.mark.parametrize("case", CASES)
def test_targets_reached(record, case):
    solve, suite, n, instances, budgets = CASES[case]
    table = es_bbob.scores(solve, suite, n, range(1, instances + 1), budgets)
    for budget, column in zip(budgets, table.T, strict=True):
        cell = f"{column.mean():.1f}"
        if suite is not many_affine:
            cell += f" ({column[es_bbob.SEPARABLE :].mean():.1f})"
        record("Percent of targets (on the functions that are not separable)", case, **{f"{budget} n": cell})
    assert table[:, -1].mean() > 20
