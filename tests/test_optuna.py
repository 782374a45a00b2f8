import math
import pickle

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from fastevo.optuna import CmaSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


def bowl(trial):
    return sum((trial.suggest_float(name, -5, 5) - 2) ** 2 for name in "xyz")


def mixed(trial):
    return (
        (trial.suggest_float("plain", -5, 5) - 2) ** 2
        + math.log10(trial.suggest_float("rate", 1e-8, 1, log=True) / 1e-5) ** 2
        + 20 * (trial.suggest_float("share", 0.1, 0.9, step=0.1) - 0.3) ** 2
        + (trial.suggest_int("count", -20, 20) - 7) ** 2 / 10
        + (trial.suggest_int("width", 8, 128, step=8) - 32) ** 2 / 200
        + math.log(trial.suggest_int("depth", 1, 1000, log=True) / 4) ** 2
        + trial.suggest_float("only", 1, 1)
        - 1
    )


def run(objective, trials, sampler=None, n_jobs=1, **keywords):
    study = optuna.create_study(sampler=sampler or CmaSampler(seed=0), **keywords)
    study.optimize(objective, trials, n_jobs=n_jobs, catch=(ArithmeticError,))
    return study


def params(study):
    return [trial.params for trial in study.get_trials(deepcopy=False)]


def test_every_kind_of_number_is_found_and_none_is_left_to_chance():
    class Counting(optuna.samplers.RandomSampler):
        numbers = frozenset()

        def sample_independent(self, study, trial, *rest):
            self.numbers |= {trial.number}
            return super().sample_independent(study, trial, *rest)

    independent = Counting(0)
    best = run(mixed, 700, CmaSampler(seed=0, independent_sampler=independent)).best_params
    expected = {"plain": 2, "rate": 1e-5, "share": 0.3, "count": 7, "width": 32, "depth": 4, "only": 1}
    assert best == pytest.approx(expected, rel=0.1) and type(best["count"]) is type(best["depth"]) is int
    assert independent.numbers == {0}


@pytest.mark.parametrize("seed", range(5))
def test_log_integers_keep_mutating(seed):
    def objective(trial):
        return bowl(trial) + 0.01 * abs(trial.suggest_int("k", 1, 99, log=True) - 4)

    study = run(objective, 500, CmaSampler(seed=seed, expensive=False))
    assert study.best_params["k"] == 4 and len({trial["k"] for trial in params(study)[-150:]}) > 1


def test_maximising_mirrors_minimising():
    low, high = run(bowl, 250), run(lambda trial: -bowl(trial), 250, direction="maximize")
    assert params(low) == params(high) and low.best_value < 1e-3


def test_conditional_parameters_go_to_the_independent_sampler():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b"])
        return bowl(trial) + 1e-6 * trial.suggest_float(kind, 0, 1)

    study = run(objective, 250)
    assert study.best_value < 1e-2 and {trial["kind"] for trial in params(study)[-30:]} == {"a", "b"}
    assert len(run(lambda trial: trial.suggest_categorical("k", [1, 2]), 10).trials) == 10


@pytest.mark.parametrize("ending", [ArithmeticError, optuna.TrialPruned])
def test_it_leaves_a_region_where_trials_end_early(ending):
    def objective(trial):
        if trial.suggest_float("x", -5, 5) < 1:
            raise ending
        return bowl(trial)

    study = run(objective, 300)
    assert study.best_value < 1e-2 and all(trial.state == TrialState.COMPLETE for trial in study.trials[-30:])


@pytest.mark.parametrize("pruner", [optuna.pruners.PercentilePruner(5), optuna.pruners.HyperbandPruner(1, 9)])
def test_it_learns_from_pruned_trials(pruner):
    def objective(trial):
        value = bowl(trial)
        for step in range(4):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = run(objective, 200, pruner=pruner, study_name="pruned")
    assert study.best_value < 1e-2 and len(study.get_trials(False, [TrialState.PRUNED])) > 20


def test_threads():
    study = run(bowl, 300, n_jobs=3)
    assert study.best_value < 1e-2 and len({trial["x"] for trial in params(study)}) > 290


@pytest.mark.parametrize("seed", [0, None])
def test_a_study_resumes_from_sqlite_where_it_stood(tmp_path, request, seed):
    storage, sampler = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/study.db"), CmaSampler(seed=seed)
    request.addfinalizer(storage.engine.dispose)
    study = run(bowl, 17, sampler, storage=storage, study_name="s")
    memory = optuna.storages.InMemoryStorage()
    optuna.copy_study(from_study_name="s", from_storage=storage, to_storage=memory)
    resumed = optuna.load_study(study_name="s", storage=storage, sampler=CmaSampler(seed=seed))
    uninterrupted = optuna.load_study(study_name="s", storage=memory, sampler=sampler)
    for each in (resumed, uninterrupted):
        each.optimize(bowl, 8)
    assert params(resumed) == params(uninterrupted) and len(study.trials) == 25


def test_workers_with_one_seed_share_the_work():
    storage = optuna.storages.InMemoryStorage()
    optuna.create_study(storage=storage, study_name="s")
    workers = [optuna.load_study(study_name="s", storage=storage, sampler=CmaSampler(seed=0)) for _ in range(3)]
    for turn in range(250):
        workers[turn % 3].optimize(bowl, 1)
    assert params(workers[0]) == params(run(bowl, 250))


def test_it_takes_over_from_another_sampler_and_from_enqueued_trials():
    study = run(bowl, 50, optuna.samplers.RandomSampler(0))
    study.sampler = CmaSampler(seed=0)
    study.enqueue_trial({"x": 2.0})
    study.optimize(bowl, 250)
    assert study.best_value < 1e-3 and params(study)[50]["x"] == 2


def test_a_changed_range_is_still_optimised():
    study = run(bowl, 20)
    study.optimize(lambda trial: sum((trial.suggest_float(name, 0, 9) - 7) ** 2 - 1 for name in "xyz"), 300)
    assert study.best_value < -3 + 1e-2


def test_a_sampler_can_be_pickled_and_reused():
    study = run(bowl, 20, study_name="s")
    twin = pickle.loads(pickle.dumps(study))
    for each in (study, twin):
        each.optimize(bowl, 20)
    assert params(study) == params(twin)
    assert run(lambda trial: abs(trial.suggest_int("k", -9, 9) - 5), 60, study.sampler, study_name="s").best_value == 0


def test_a_sequential_study_is_never_read(monkeypatch):
    study = optuna.create_study(sampler=CmaSampler(seed=0))
    monkeypatch.setattr(study, "get_trials", lambda **_: 1 / 0)
    study.optimize(bowl, 30)
    monkeypatch.undo()
    assert len(study.trials) == 30


@pytest.mark.parametrize("restarts", [0, 1])
def test_it_restarts_only_when_asked(restarts):
    study = run(lambda trial: abs(trial.suggest_float("x", -5, 5) - 2), 700, CmaSampler(seed=0, restarts=restarts))
    values = np.array([trial.value for trial in study.get_trials(deepcopy=False)])
    assert (values[np.argmax(values < 1e-9) :].max() > 0.1) == restarts and values.min() < 1e-9


def test_several_objectives_are_refused():
    with pytest.raises(ValueError, match="single objective"):
        run(lambda trial: (bowl(trial), 1), 1, directions=["minimize"] * 2)


def by_kind(trial):
    kind = trial.suggest_categorical("kind", ["a", None, "c"])
    x, n = trial.suggest_float("x", -5, 5), trial.suggest_int("n", 1, 9)
    return (x - {"a": 0, None: 2, "c": -1}[kind]) ** 2 + (n - 3) ** 2 / 4 + (kind is not None)


def test_categories_are_learned_with_the_numbers_that_suit_them():
    study = run(by_kind, 50)
    assert study.best_value < 1e-2 and study.best_params["kind"] is None


def test_categories_are_learned_without_a_model():
    def objective(trial):
        return bowl(trial) + sum(trial.suggest_categorical(f"c{i}", list("abcd")) != "c" for i in range(3))

    study = run(objective, 400, CmaSampler(seed=0, expensive=False))
    assert study.best_value < 0.05 and sum(each["c0"] == "c" for each in params(study)[-60:]) > 45


def test_a_modelled_study_is_replayed_exactly():
    study = run(by_kind, 20)
    twin = pickle.loads(pickle.dumps(study))
    for each in (study, twin):
        each.optimize(by_kind, 5)
    assert params(study) == params(twin)


def test_a_modelled_study_takes_parallel_and_pruned_trials():
    study = optuna.create_study(sampler=CmaSampler(seed=0))
    for _ in range(16):
        trials = [study.ask() for _ in range(4)]
        for trial, value in zip(trials, [*map(by_kind, trials)], strict=True):
            trial.report(value, 0)
            study.tell(trial, *((None, TrialState.PRUNED) if value > 6 else (value,)))
    assert study.best_value < 0.05 and len({tuple(each.values()) for each in params(study)}) == 64


def test_it_works_inside_a_partial_fixed_sampler():
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.PartialFixedSampler({"y": 0.0}, CmaSampler(seed=0))
    study = run(bowl, 200, sampler)
    assert {each["y"] for each in params(study)} == {0} and study.best_value == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize("expensive", [False, True])
def test_it_starts_at_x0_with_sigma0(expensive):
    study = run(bowl, 7, CmaSampler(seed=0, x0={"x": -4, "y": 3, "unused": 0}, sigma0=0.01, expensive=expensive))
    points = np.array([[each[name] for name in "xyz"] for each in params(study)[1:]])
    assert 0.03 < abs(points - [-4, 3, 0]).max() < 0.5
    with pytest.raises(ValueError, match="'x' is 9"):
        run(bowl, 2, CmaSampler(x0={"x": 9}))


@pytest.mark.parametrize(("by_function", "expensive", "trials"), [(False, False, 400), (True, True, 60)])
def test_constraints_are_honoured(by_function, expensive, trials):
    def objective(trial):
        value = bowl(trial)
        if not by_function:
            trial.set_constraint("limit", trial.params["x"] - 1)
        return value

    function = (lambda trial: [trial.params["x"] - 1]) if by_function else None
    study = run(objective, trials, CmaSampler(seed=0, constraints_func=function, expensive=expensive))
    assert study.best_params["x"] <= 1 and study.best_value < 1.03
