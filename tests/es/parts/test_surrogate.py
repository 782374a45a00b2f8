import numpy as np
import pytest

from fastevo.es.core.search import RunSettings, Search
from fastevo.es.parts.surrogate import Surrogate, begin, next_rows_to_evaluate
from fastevo.es.problem.reading import make_space


def generations(fun, n, bounds=None, integrality=None):
    """After each generation's last round: the run, the model and the points that were evaluated."""
    search = Search(make_space(np.full(n, 0.5), 0.3, bounds, integrality), RunSettings(seed=n))
    run, model = search.run, Surrogate.create(search.run, search.space)
    while True:
        search.sample()
        wanted, evaluated = begin(model, run), []
        while True:
            for row in model.rows[:wanted]:
                run.values[row] = fun(run.points[row])
                evaluated.append(run.points[row].copy())
            if not (wanted := next_rows_to_evaluate(model, run)):
                break
        yield run, model, evaluated
        run.keys[:] = run.values
        search.stages.update(run)


def best_point(model):
    return model.archive[model.archive_values[: model.seen].argmin()]


def after(count, *problem):
    return next(state for number, state in enumerate(generations(*problem)) if number == count)


@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize("n", [1, 2, 5])
def test_one_evaluation_ranks_a_generation_of_a_quadratic(n, bounds):
    root = np.random.default_rng(n).normal(size=(n, n))

    def fun(x):
        return 7 + np.sum((root @ (x - 0.9)) ** 2)

    run, model, evaluated = after(4 * n + 2, fun, n, bounds and [bounds] * n)
    assert model.terms == (n + 1) * (n + 2) // 2 and len(evaluated) == 1
    np.testing.assert_allclose(run.values, [fun(x) for x in run.points], atol=1e-7)
    np.testing.assert_allclose(best_point(model), 0.9, atol=1e-3)


def test_the_injected_point_is_the_optimum_within_the_bounds():
    _, model, _ = after(12, lambda x: (x[0] - 2) ** 2 + 5 * (x[1] - x[0] / 4) ** 2, 2, [(0, 1)] * 2)
    np.testing.assert_allclose(best_point(model), [1, 0.25], atol=1e-4)


def test_many_variables_get_no_products():
    _, model, _ = after(60, lambda x: np.sum((x - np.roll(x, 1) / 2) ** 2), 41)
    assert model.terms == model.most_terms == 83


def test_the_model_pauses_on_values_that_it_cannot_predict():
    rng, states = np.random.default_rng(0), generations(lambda x: rng.random(), 2)
    record = [
        (model.pause > 0, len(seen) == run.popsize) for _, (run, model, seen) in zip(range(60), states, strict=False)
    ]
    assert (np.mean(record[10:], axis=0) > [0.5, 0.95]).all()


def test_failures_are_not_learned_and_rank_last():
    states = generations(lambda x: np.nan if x[0] < 0.3 else x @ x, 3)
    for _, (run, model, seen) in zip(range(40), states, strict=False):
        assert np.isfinite(model.archive_values).all()
        assert np.isnan(run.values).sum() == sum(x[0] < 0.3 for x in seen)


def test_remembered_integers_are_not_evaluated_again():
    states = generations(lambda x: abs(x - 2).sum(), 2, [(0, 3)] * 2, True)
    assert sum(len(seen) for _, (_, _, seen) in zip(range(50), states, strict=False)) < 30
