import itertools
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

from fastevo import Categorical, Integer, Real, minimize
from fastevo.es.stored.archive import read, write

MODES = {
    "plain": {},
    "constrained": {"constraints": LinearConstraint([1, 1, 1], 1)},
    "expensive": {"expensive": True},
    "noisy": {"noisy": True},
    "batched": {"batched": True},
}
CALL = {"bounds": [(-2, 3)] * 3, "max_evals": 400, "tolerances": {"maxiter": 25}, "rng": 0}
POPSIZE = 7


def bumpy(x):
    return (x * x - np.cos(7 * x + x[..., ::-1])).sum(axis=-1)


def assert_same(result, expected):
    np.testing.assert_equal(dict(result), dict(expected))


def saved_evaluations(path):
    return read(path)["optimiser"]["search"]["progress"]["evaluations"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # slow on some disks; the killed processes do it
    return tmp_path / "run.checkpoint"


@pytest.mark.parametrize("mode", MODES)
def test_it_resumes_after_every_interruption(path, mode):
    calls, errors, interruptions = itertools.count(1), itertools.cycle([KeyboardInterrupt, MemoryError]), 0

    def fragile(x):
        if next(calls) % 11 == 0:
            raise next(errors)
        return bumpy(x)

    while True:
        try:
            result = minimize(fragile, checkpoint=path, **CALL, **MODES[mode])
            break
        except KeyboardInterrupt, MemoryError:
            interruptions += 1
    assert_same(result, minimize(bumpy, **CALL, **MODES[mode]))
    # Each costs the call that failed, and up to three that recognise the objective.
    assert interruptions >= 3 and next(calls) - 1 <= result.nfev + 4 * interruptions
    assert_same(minimize(bumpy, checkpoint=path, **CALL, **MODES[mode]), result)
    assert list(path.parent.iterdir()) == [path]


SCRIPT = f"""
import sys, numpy as np
from fastevo import Categorical, Integer, Real, minimize

def bumpy(x):
    print(flush=True)
    return (x * x - np.cos(7 * x + x[..., ::-1])).sum(axis=-1)

minimize(bumpy, checkpoint=sys.argv[1], expensive=sys.argv[2] == "expensive", **{CALL})
input()
"""


@pytest.mark.parametrize("mode", ["plain", "expensive"])
def test_it_resumes_after_kills(path, mode):
    expected, calls, command = minimize(bumpy, **CALL, **MODES[mode]), [], [sys.executable, "-c", SCRIPT, path, mode]
    for lines in 20, 60:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            calls += [child.stdout.readline() for _ in range(lines)]
            child.kill()  # it spends most of its time saving
            calls += child.stdout.readlines()
        assert all(calls) and child.returncode
    assert saved_evaluations(path) > 40
    assert_same(minimize(lambda x: calls.append(x) or bumpy(x), checkpoint=path, **CALL, **MODES[mode]), expected)
    assert len(calls) <= expected.nfev + 2 * (2 + 3 * POPSIZE)


def test_slow_evaluations_are_saved_one_by_one(path):
    on_disk = []

    def slow(x):
        on_disk.append(saved_evaluations(path))
        time.sleep(0.06)
        return bumpy(x)

    minimize(slow, checkpoint=path, **CALL | {"max_evals": 3})
    assert on_disk == [0, 1, 2]


@pytest.mark.parametrize("mode", ["plain", "constrained", "expensive"])
def test_a_larger_budget_continues_the_search(path, mode):
    for budget in 1, 3, 50, 51, 222, 100, 400:
        result = minimize(bumpy, checkpoint=path, **CALL | {"max_evals": budget}, **MODES[mode])
    assert_same(result, minimize(bumpy, **CALL, **MODES[mode]))


@pytest.mark.parametrize("noisy", [False, True])
def test_a_random_objective_and_an_unseeded_search_resume(path, noisy):
    rng = np.random.default_rng(0)
    for budget in 100, 300:
        result = minimize(lambda x: x @ x + rng.normal(), [3, 3], max_evals=budget, noisy=noisy, checkpoint=path)
    assert result.nfev == 300 and result.history["nit"].tolist() == list(range(1, result.nit + 1))


def test_a_timeout_is_resumed(path):
    while (result := minimize(bumpy, checkpoint=path, timeout=1e-3, **CALL | {"max_evals": 60})).nfev < 60:
        assert result.stop == ["timeout"]
    assert np.array_equal(result.x, minimize(bumpy, **CALL | {"max_evals": 60}).x)


def test_a_descent_that_does_not_replay_starts_again_from_its_best_point(path):
    options = {"fun": lambda x: np.cosh(x - 1).sum(), "x0": np.zeros(3), "expensive": True, "checkpoint": path}
    minimize(max_evals=15, **options)
    state = read(path)
    dict(state["optimiser"]["parts"])["portfolio"]["method"]["checksum"] += 1
    write(path, state)
    assert np.allclose(minimize(**options).x, 1, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fun": lambda x: bumpy(x) + 1e-6}, "another objective"),
        ({"bounds": [(-2, 3)] * 4}, "number of variables"),
        ({"bounds": [(-2, 4)] * 3}, "bounds"),
        ({"x0": [0, 0, 0]}, "x0"),
        ({"sigma0": 0.1}, "sigma0"),
        ({"integrality": [1, 0, 0]}, "integrality"),
        ({"popsize": 9}, "popsize"),
        ({"rng": 1}, "rng"),
        ({"tolerances": None}, "tolerances"),
        (MODES["constrained"], "constraints"),
        (MODES["noisy"], "noisy"),
    ],
)
def test_another_problem_is_refused(path, change, message):
    call = CALL | {"fun": bumpy, "checkpoint": path}
    minimize(**call | {"max_evals": 20})
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        minimize(**call | change)
    assert path.read_bytes() == before


def test_a_damaged_file_is_refused(path):
    minimize(bumpy, checkpoint=path, **CALL | {"max_evals": 20})
    whole, state = path.read_bytes(), read(path)
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(50, len(whole) - 200, 997)]
    write(path, state | {"optimiser": {}})
    for content in b"", b"x,y\n1,2\n", whole[:-30], whole[: len(whole) // 2], path.read_bytes(), *flipped:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            minimize(bumpy, checkpoint=path, **CALL)
        assert path.read_bytes() == content


def test_a_newer_format_is_refused(path):
    write(path, {"_format": 99})
    with pytest.raises(ValueError, match="newer release"):
        minimize(bumpy, checkpoint=path, **CALL)


def test_the_file_holds_only_json_and_numbers(path):
    state = {"a": np.array([[1.5, np.inf]]), "b": {"c": np.arange(3), "d": np.nan, "e": np.zeros((0, 2))}, "_format": 2}
    write(path, state)
    np.testing.assert_equal(read(path), state)
    with zipfile.ZipFile(path) as archive:
        assert archive.read("arrays") == np.array([1.5, np.inf], "<f8").tobytes() + np.arange(3, dtype="<i8").tobytes()


def test_a_bad_path_fails_before_any_evaluation(path):
    with pytest.raises(FileNotFoundError):
        minimize(pytest.fail, [0], checkpoint=path / "missing")
    with pytest.raises(ValueError, match="must be a path"):
        minimize(pytest.fail, [0], checkpoint=True)


def test_values_are_not_given_to_other_points(path):
    calls, options = itertools.count(), {"x0": [2, 2, 2], "noisy": True, "rng": 0}
    with pytest.raises(ZeroDivisionError):  # while the result is being valued
        minimize(lambda x: bumpy(x) + 0 / (next(calls) - 73), max_evals=80, checkpoint=path, **options)
    assert saved_evaluations(path) == 73
    # Those three stay counted, and the run is the same.
    resumed, whole = (
        minimize(bumpy, max_evals=303, checkpoint=path, **options),
        minimize(bumpy, max_evals=300, **options),
    )
    assert np.array_equal(resumed.x, whole.x) and resumed.fun == whole.fun


def bowl(centre, offset=0, penalty=None):
    return lambda x: penalty if penalty and x[0] > -0.6 else ((x - centre) ** 2).sum() + offset


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        ({"fun": bowl(-1, penalty=1e6)}, {"fun": bowl(-3, penalty=1e6)}),
        ({"fun": bowl(-1, penalty=1e300)}, {"fun": bowl(-1.01, penalty=1e300)}),
        ({"fun": bowl(0, 1e12)}, {"fun": bowl(5, 1e12)}),
        ({"constraints": LinearConstraint([1, 1], ub=1)}, {"constraints": LinearConstraint([5, 5], ub=1)}),
        ({"constraints": LinearConstraint([1, 1], ub=1)}, {"constraints": LinearConstraint([1, 1], 1, 1)}),
        tuple({"constraints": NonlinearConstraint(lambda x, a=a: max(x[0], 2) ** a / 2**a, 0, 2)} for a in (1, 2)),
    ],
)
def test_a_problem_that_agrees_at_the_start_is_refused(path, saved, other):
    call = {"fun": bowl(5), "x0": [0, 0], "rng": 2, "checkpoint": path}
    minimize(max_evals=300, **call | saved)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="belongs to another"):
        minimize(max_evals=900, **call | other)
    assert path.read_bytes() == before and minimize(max_evals=400, **call | saved).nfev == 400


def test_an_objective_that_rounds_otherwise_resumes(path):
    call = {"x0": [0, 0], "rng": 0, "checkpoint": path}
    minimize(bowl(1), max_evals=500, **call)
    assert minimize(lambda x: x @ x - 2 * x.sum() + 2, max_evals=600, **call).nfev == 600


NOISES = {
    "normal": lambda rng: rng.normal(),
    "heavy": lambda rng: 0.1 * rng.standard_cauchy(),
    "rare": lambda rng: 3.0 * (rng.random() < 0.2),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("noisy", [False, True])
def test_a_random_objective_is_told_from_another(path, noise, noisy):
    def objective(centre):
        return lambda x: ((x - centre) ** 2).sum() + NOISES[noise](rng)

    rng, call = np.random.default_rng(0), {"x0": [0, 0, 0], "noisy": noisy, "rng": 0, "checkpoint": path}
    for budget in range(200, 300, 10):
        assert minimize(objective(1), max_evals=budget, **call).nfev == budget
    for centre in 5, 3:
        with pytest.raises(ValueError, match="another objective"):
            minimize(objective(centre), max_evals=400, **call)


@pytest.mark.parametrize("kind", ["executor", "map", "imap"])
def test_an_exception_loses_no_evaluation_of_the_other_workers(path, kind):
    numbers, finished, repeated = itertools.count(), [], []

    def fragile(x):
        if next(numbers) == POPSIZE + 1:
            time.sleep(0.05)
            raise MemoryError
        time.sleep(0.02)
        finished.append(x.tobytes())
        return bumpy(x)

    call = CALL | {"max_evals": 40}
    with ThreadPoolExecutor(3) as executor, ThreadPool(3) as pool, pytest.raises(MemoryError):
        workers = executor if kind == "executor" else getattr(pool, kind)
        minimize(fragile, workers=workers, checkpoint=path, **call)
    resumed = minimize(lambda x: repeated.append(x.tobytes()) or bumpy(x), checkpoint=path, **call)
    assert_same(resumed, minimize(bumpy, **call))
    assert len(finished) > POPSIZE + 2 and len(finished) + len(repeated) <= 40 + 2  # two recognise the objective


def test_a_path_that_is_in_use_is_refused(path):
    def intruding(x):
        with pytest.raises(ValueError, match="in use by another search"):
            minimize(bumpy, checkpoint=path, **CALL)
        return bumpy(x)

    assert minimize(intruding, checkpoint=path, **CALL | {"max_evals": 3}).nfev == saved_evaluations(path) == 3


def test_a_reader_that_holds_the_file_does_not_end_the_search(path, monkeypatch):
    attempts, replace = itertools.count(), Path.replace

    def as_on_windows(draft, target):
        if 2 <= next(attempts) < 14:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert minimize(bumpy, checkpoint=path, **CALL | {"max_evals": 50}).nfev == saved_evaluations(path) == 50
    assert next(attempts) > 14 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("expensive", [False, True])
def test_declared_variables_and_failures_resume(path, expensive):
    def tuning(p):
        return p["x"] ** 2 + p["kind"](p["n"]) // (p["n"] != 3)

    space = {"x": Real(-1, 2), "n": Integer(1, 9, log=True), "kind": Categorical([abs, lambda n: -n])}
    call = {"bounds": space, "errors": "skip", "expensive": expensive, "rng": 0}
    for budget in 4, 17, 30:
        resumed = minimize(tuning, max_evals=budget, checkpoint=path, **call)
    whole = minimize(tuning, max_evals=30, **call)
    assert (resumed.x, resumed.nfail) == (whole.x, whole.nfail) and "ZeroDivision" in str(resumed.first_error)
    with pytest.raises(ValueError, match="differs in its variables"):
        minimize(tuning, checkpoint=path, **call | {"bounds": space | {"kind": Categorical([abs, float])}})
