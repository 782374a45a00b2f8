import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint
from threadpoolctl import threadpool_info

from fastevo import minimize
from fastevo.es.assembly import assemble
from fastevo.es.core.restarts import Restarts
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.problem.constraints import Constraints
from fastevo.es.problem.reading import make_space
from fastevo.es.running.loop import Controls, drive
from fastevo.es.running.objective import Objective
from fastevo.es.stored.state import dump, dump_pickled, load, load_pickled

PLANE = Constraints(NonlinearConstraint(np.sum, 1, np.inf), 3)


def bumpy(x):
    return (x * x - np.cos(7 * x)).sum(axis=-1)


def optimiser_for(constrained=False, expensive=False):
    search = Search(make_space([1, 1, 2], None, [(-2, 3)] * 3), RunSettings(seed=0), Restarts(None))
    return assemble(search, has_x0=True, constraints=PLANE if constrained else None, expensive=expensive, noisy=False)


@pytest.mark.parametrize("constraints", [None, PLANE])
def test_a_search_resumes_from_plain_state_under_a_larger_budget(constraints):
    def search_in_stretches(*budgets):
        optimiser = optimiser_for(bool(constraints))
        for budget in budgets:
            optimiser = load(dump(optimiser))
            optimiser.search.set_goals(budget, None)
            drive(optimiser, Objective(bumpy, constraints=constraints), Controls())
        return dict(optimiser.result())

    whole = search_in_stretches(5000)
    assert whole["restarts"] > 0
    np.testing.assert_equal(search_in_stretches(3, 700, 701, 2222, 5000), whole)


@pytest.mark.parametrize("limit", [None, 1, 3])
def test_the_fused_loop_is_ask_and_tell_bit_for_bit(limit):
    fused, stepped = optimiser_for(), optimiser_for()
    for optimiser in fused, stepped:
        optimiser.search.set_goals(3000, None)
    drive(fused, Objective(bumpy), Controls())
    while stepped.carry_on():
        tickets, points = stepped.ask(min(limit or 999, stepped.search.evaluations_left()))
        stepped.tell(tickets, np.array([bumpy(x) for x in points]))
    assert fused.search.restarts.done > 0
    np.testing.assert_equal(dict(fused.result()), dict(stepped.result()))


@pytest.mark.parametrize("options", [{}, {"constrained": True}, {"expensive": True}])
def test_the_order_of_a_rounds_results_does_not_matter(options):
    means = []
    for order in slice(None), slice(None, None, -1):
        optimiser = optimiser_for(**options)
        while optimiser.search.progress.evaluations < 200 and optimiser.carry_on():
            tickets, points = optimiser.ask()
            for ticket, x in list(zip(tickets, points.copy(), strict=True))[order]:
                optimiser.tell([ticket], bumpy(x[None]), PLANE(x[None]) if "constrained" in options else None)
                optimiser = load(dump(optimiser)) if ticket % 23 == 0 else optimiser
        means.append(optimiser.search.mean())
    assert np.array_equal(*means)


def test_a_ticket_is_told_once_and_a_withdrawn_one_is_handed_out_again():
    optimiser = optimiser_for()
    optimiser.tell(optimiser.ask().tickets, np.ones(1))
    tickets, points = optimiser.ask(3)
    optimiser.tell(tickets[:1], np.ones(1))
    for wrong in tickets[:1], [tickets[1]] * 2, [999]:
        with pytest.raises(ValueError, match="ticket"):
            optimiser.tell(wrong, np.ones(len(wrong)))
    optimiser.withdraw(tickets[2:])
    assert np.array_equal(optimiser.ask(1).points, points[2:]) and optimiser.result().nfev == 2


def test_a_state_from_a_newer_release_is_refused():
    with pytest.raises(ValueError, match="newer"):
        load_pickled({"_format": 99})


@pytest.mark.parametrize("record", ["run", "progress", "space", "restarts", "settings"])
def test_a_missing_or_unknown_field_is_refused(record):
    state = dump_pickled(optimiser_for())
    fields = state["search"][record]
    fields["stray"] = 0
    with pytest.raises(ValueError, match="unknown field 'stray'"):
        load_pickled(state)
    del fields["stray"], fields[next(iter(fields))]
    with pytest.raises(ValueError, match="lacks the field"):
        load_pickled(state)


def test_the_objective_keeps_blas_threads():
    def threads():
        return [library["num_threads"] for library in threadpool_info()]

    before, seen = threads(), []
    minimize(lambda X: seen.append(threads()) or X[:, 0], np.ones(100), batched=True, max_evals=40)
    assert seen == [before] * 4 and threads() == before
