import io

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import NonlinearConstraint

from fastevo import Categorical, Integer, Real, minimize

SPACE = {"rate": Real(1e-4, 1, log=True), "n": Integer(1, 9), "kind": Categorical(["a", None, (1, 2)])}
LIMITS = [NonlinearConstraint(lambda x: x[:2], -np.inf, 0.5), {"type": "ineq", "fun": lambda x: x[2]}]


def bowl(x):
    return ((x - 1) ** 2).sum()


def tuning(p):
    return np.log10(p["rate"] / 0.01) ** 2 + 1 // (p["n"] not in (5, 8)) * (p["n"] - 3) ** 2 + (p["kind"] is not None)


def test_the_record_has_every_call_in_order():
    calls = []
    result = minimize(lambda x: calls.append(x) or bowl(x), [0, 0, 0], constraints=LIMITS, max_evals=40, record=True)
    frame = pd.DataFrame(result.evaluations)
    assert " ".join(frame) == "x0 x1 x2 fun constraint_0_0 constraint_0_1 constraint_1 seconds failure"
    assert np.array_equal(frame.iloc[:, :3], calls) and np.array_equal(frame.iloc[:, 4:7], calls)
    assert (
        frame.fun.tolist() == [*map(bowl, calls)] and frame.seconds.between(0, 1).all() and frame.failure.isna().all()
    )


def test_keeping_a_record_changes_nothing():
    kept, plain = (minimize(bowl, [0, 0, 0], rng=0, record=record) for record in (True, False))
    assert (kept.nfev, kept.fun) == (plain.nfev, plain.fun) and "evaluations" not in plain


@pytest.mark.parametrize("mode", [{}, {"expensive": True}, {"constraints": LIMITS}])
def test_a_search_goes_on_from_earlier_evaluations_without_repeats(mode):
    def rough(x):
        return bowl(x) + abs(x[0] - x[1])

    call, calls = {"x0": np.full(5, -3.0), "rng": 0, "record": True, **mode}, []
    first = minimize(rough, max_evals=200, **call)
    second = minimize(lambda x: calls.append(x) or rough(x), max_evals=100, evaluations=first.evaluations, **call)
    earlier = {x.tobytes() for x in pd.DataFrame(first.evaluations).iloc[:, :5].to_numpy(copy=True)}
    assert len(calls) == second.nfev == 100 and not earlier & {x.tobytes() for x in calls}
    assert second.fun <= first.fun and len(second.evaluations["fun"]) == 300
    assert "constraints" in mode or second.fun < minimize(rough, max_evals=100, **call).fun


@pytest.mark.parametrize("expensive", [False, True])
def test_a_record_of_declared_variables_and_failures_comes_back_from_csv(expensive):
    call, calls = {"bounds": SPACE, "errors": "skip", "rng": 0, "record": True, "expensive": expensive}, []
    first = minimize(tuning, sigma0=0.3, max_evals=40, **call)
    frame = pd.read_csv(io.StringIO(pd.DataFrame(first.evaluations).to_csv()))
    assert frame.failure.notna().sum() == first.nfail > 0
    second = minimize(lambda p: calls.append(p) or tuning(p), max_evals=20, evaluations=frame, **call)
    assert len(calls) == second.nfev == 20 and second.fun <= first.fun + 1e-12
    assert len(pd.DataFrame(second.evaluations).drop_duplicates(list(SPACE))) >= 55


def test_earlier_points_outside_the_bounds_are_left_out():
    earlier = {"x0": [5, 0.5, np.nan], "x1": [1, 1, 1], "fun": [-9, 0.25, -9]}
    result = minimize(bowl, bounds=[(0, 2), (0, None)], evaluations=earlier, max_evals=1, rng=0, sigma0=1e-9)
    assert result.x == pytest.approx([0.5, 1]) and result.nfev == 1


def test_a_warm_start_resumes_from_its_checkpoint(tmp_path):
    call = {"evaluations": minimize(bowl, [0, 0], max_evals=30, rng=0, record=True).evaluations, "rng": 1}
    for budget in 20, 50:
        resumed = minimize(bowl, max_evals=budget, checkpoint=tmp_path / "saved", **call)
    assert resumed.nfev == 50 and resumed.fun == minimize(bowl, max_evals=50, **call).fun


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"evaluations": {"x0": [0]}}, "lacks the column 'fun'"),
        ({"evaluations": {"x0": [0], "fun": [0, 1]}}, "length"),
        ({"evaluations": {"x0": [0], "fun": ["low"]}}, "'fun'"),
        ({"evaluations": {"x0": [0], "fun": [0]}, "x0": [0, 0]}, "1 variables"),
        ({"evaluations": {"x0": [0], "fun": [0]}, "constraints": LIMITS}, "constraint_0"),
        ({"evaluations": np.zeros((3, 2))}, "data frame"),
        ({"bounds": {"seconds": Real(0, 1)}, "record": True}, "'seconds'"),
    ],
)
def test_bad_records_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(pytest.fail, **options)
