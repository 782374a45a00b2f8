import json

import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from threadpoolctl import threadpool_info

from fastevo import minimize
from fastevo.es.constraints import Constraints
from fastevo.es.driver import Controls, drive
from fastevo.es.evaluation import Objective
from fastevo.es.restarts import Restarts
from fastevo.es.search import Search, Settings
from fastevo.es.space import make_space


def bumpy(x):
    return (x * x - np.cos(7 * x)).sum()


def as_json(search):
    return json.dumps(search.state(), default=np.ndarray.tolist)


def with_arrays(fields):
    return {name: np.array(value) if isinstance(value, list) else value for name, value in fields.items()}


@pytest.mark.parametrize("constraints", [None, Constraints(LinearConstraint([1, 1, 1], 1), 3)])
def test_a_search_resumes_from_plain_state_under_a_larger_budget(constraints):
    def search_in_stretches(*budgets):
        search = Search(make_space(None, None, [(-2, 3)] * 3), Settings(seed=0), Restarts(None))
        for budget in budgets:
            search = Search.from_state(json.loads(as_json(search), object_hook=with_arrays))
            search.set_goals(budget, None)
            drive(search, Objective(bumpy), Controls(), constraints)
        return as_json(search), search.restarts.done

    whole = search_in_stretches(5000)
    assert whole[1] > 0 and search_in_stretches(3, 700, 701, 2222, 5000) == whole


def test_a_state_from_a_newer_release_is_refused():
    with pytest.raises(ValueError, match="newer"):
        Search.from_state({"version": 99})


def test_the_objective_keeps_blas_threads():
    def threads():
        return [library["num_threads"] for library in threadpool_info()]

    before, seen = threads(), []
    minimize(lambda X: seen.append(threads()) or X[:, 0], np.ones(100), batched=True, max_evals=40)
    assert seen == [before] * 4 and threads() == before
