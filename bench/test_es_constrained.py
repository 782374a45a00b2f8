"""Evaluations under constraints: sixteen designs and COCO's bbob-constrained suite, beside pycma and SciPy."""

import numpy as np
import pytest

from bench import es_constrained
from bench.es_constrained import CONTENDERS
from bench.es_designs import DESIGNS

FLOORS = {  # of the designs solved, and of COCO's score, by budget
    "fastevo": ({500: 39, 20_000: 44}, {1000: 71}),
    "fastevo, expensive": ({500: 39}, {100: 66, 1000: 78}),
}
# These take milliseconds of their own for an evaluation, so they get the small budgets alone.
SLOW = ("COBYLA", "COBYQA")
CASES = [pytest.param(name, marks=[pytest.mark.full] * (name in (*SLOW, "pycma"))) for name in CONTENDERS]


@pytest.mark.parametrize("contender", CASES)
def test_designs(record, contender):
    budgets = [500] if contender in (*SLOW, "fastevo, expensive") else [500, 20_000]
    table = es_constrained.design_table(CONTENDERS[contender], budgets[-1])
    for name, row in zip(DESIGNS, table, strict=True):
        record("median evaluations to solve a design", name, **{contender: f"{np.median(row):.0f}"})
    solved = {budget: int((table <= budget).sum()) for budget in budgets}
    record(f"designs solved of {table.size}", contender, **{str(budget): count for budget, count in solved.items()})
    floors = FLOORS[contender][0] if contender in FLOORS else {500: 1}
    assert all(solved[budget] >= floor for budget, floor in floors.items())


@pytest.mark.parametrize("contender", CASES)
def test_bbob_constrained(record, contender):
    budgets = [100] if contender in SLOW else [100, 1000]
    scores = dict(zip(budgets, es_constrained.coco_scores(CONTENDERS[contender], budgets).mean(axis=0), strict=True))
    record("bbob-constrained, 10 variables", contender, **{f"{calls} n": float(each) for calls, each in scores.items()})
    floors = FLOORS[contender][1] if contender in FLOORS else {100: 0.1}
    assert all(scores[calls] >= floor for calls, floor in floors.items())
