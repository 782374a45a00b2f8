import math
import pickle

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

from fastevo import CMAES, Categorical, Integer, Real, minimize
from fastevo.es.problem.variables import Variables

SPACE = {
    "x": Real(-5, 5),
    "rate": Real(1e-8, 1, log=True),
    "count": Integer(-20, 20),
    "width": Integer(1, 1000, log=True),
    "kind": Categorical(["a", None, (1, 2)]),
    "only": Categorical([math.sin]),
}


def loss(p):
    assert list(p) == list(SPACE) and type(p["count"]) is type(p["width"]) is int and p["only"] is math.sin
    numbers = (p["x"] - 2) ** 2 + math.log10(p["rate"] / 1e-5) ** 2 + (p["count"] - 7) ** 2 / 10
    return numbers + math.log(p["width"] / 4) ** 2 + (p["kind"] is not None)


def assert_optimal(x):
    assert (x["count"], x["width"], x["kind"]) == (7, 4, None)
    assert (x["x"], x["rate"]) == pytest.approx((2, 1e-5), rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_every_kind_is_found(seed):
    result = minimize(loss, bounds=SPACE, rng=seed, max_evals=6000, target=1e-9)
    assert_optimal(result.x)
    assert result.success and result.fun == loss(result.x) and result.mean["kind"] is None


def test_ask_and_tell_take_dicts_through_pickles_in_any_order():
    optimiser = CMAES(bounds=SPACE, rng=0)
    while not optimiser.stop():
        points = optimiser.ask()[::-1]
        if optimiser.search.run.generation % 20 == 0:
            optimiser = pickle.loads(pickle.dumps(optimiser))
        optimiser.tell(points, [loss(p) for p in points])
    assert_optimal(optimiser.result.x)
    assert optimiser.result.success and not optimiser.optimiser.outside


def test_x0_is_evaluated_as_given_and_may_be_partial():
    calls, seen = [], []
    x0 = {"rate": 0.001, "width": 3, "kind": (1, 2)}
    minimize(lambda p: calls.append(p) or loss(p), x0, bounds=SPACE, max_evals=30, callback=seen.append)
    assert calls[0] == x0 | {"x": 0.0, "count": 0, "only": math.sin} and list(seen[0].x) == list(SPACE)


def test_sigma0_is_a_share_of_each_range():
    points = CMAES(sigma0={"a": 0.01}, bounds={"a": Real(0, 1000), "b": Real(0, 1000)}, rng=0).ask(500)
    assert [np.std([p[name] for p in points]) for name in "ab"] == pytest.approx([10, 150], rel=0.15)


def test_constraints_get_the_dict():
    limit = NonlinearConstraint(lambda p: p["x"] + p["count"], -np.inf, 8)
    result = minimize(loss, bounds=SPACE, constraints=limit, rng=0, max_evals=4000)
    assert result.x["count"] == 6 and result.fun == pytest.approx(0.1, abs=1e-4) and result.maxcv == 0


def test_a_batched_objective_gets_columns():
    space = {"x": Real(-5, 5), "kind": Categorical(["a", "b", "c"])}
    result = minimize(lambda p: (p["x"] - 1) ** 2 + (p["kind"] != "c"), bounds=space, batched=True, rng=0)
    assert result.x == {"x": pytest.approx(1, abs=1e-4), "kind": "c"}


@pytest.mark.parametrize("expensive", [False, True])
@pytest.mark.parametrize(
    "space",
    [{"k": Categorical([3, 1, 2])}, {"k": Integer(1, 1)}, {"k": Integer(1, 9, log=True)}, {"k": Real(1, 1, log=True)}],
)
def test_the_smallest_spaces(space, expensive):
    result = minimize(lambda p: p["k"], bounds=space, expensive=expensive, rng=0)
    assert result.x == {"k": 1} and result.success


def test_values_survive_the_round_trip():
    choices = [0, False, 1, True, 1.5, "1", None, np.arange(2), [1], len]
    variables = Variables({"c": Categorical(choices), "r": Real(1e-100, 1e100, True), "k": Integer(1, 10**9, True)})
    for point in np.random.default_rng(0).uniform(*variables.bounds.T, (300, 3)):
        values = variables.decode(point)
        again = variables.decode(variables.encode(values, "it"))
        assert again["c"] is values["c"] and (again["r"], again["k"]) == (values["r"], values["k"])


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        (Real(2, 1), "above"),
        (Real(0, 1, log=True), "positive"),
        (Real(0, math.inf), "finite"),
        (Real(math.nan, 1), "finite"),
        (Real("0", 1), "finite numbers"),
        (Real(1, 9, 2), "True or False"),
        (Integer(0.5, 3), "whole"),
        (Categorical([]), "one or more"),
        (Categorical("abc"), "list"),
        (Categorical({1, 2}), "list"),
        (Categorical(["a", "a"]), "twice"),
        ([1, 2], "fastevo.Real"),
    ],
)
def test_a_bad_declaration_names_its_variable(variable, cause):
    with pytest.raises(ValueError, match=f"'speed'.*{cause}"):
        minimize(pytest.fail, bounds={"x": Real(0, 1), "speed": variable})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"x0": {"x": 9}}, "'x' is 9"),
        ({"x0": {"count": 0.5}}, "'count'"),
        ({"x0": {"kind": "b"}}, "'kind'"),
        ({"x0": {"y": 0}}, "'y'"),
        ({"x0": [0] * 6}, "dict"),
        ({"sigma0": {"x": 0}}, "'x'"),
        ({"integrality": [0] * 6}, "integrality"),
        ({"constraints": LinearConstraint(np.ones(6), 0, 1)}, "NonlinearConstraint"),
    ],
)
def test_arguments_that_do_not_fit_the_declaration_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(pytest.fail, bounds=SPACE, **options)
