import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from fastevo import CMAES, cma, minimize
from fastevo.plot import plot_convergence, plot_run

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_run_shows_its_history():
    result = minimize(cma.ff.elli, [1, 2, 3], 1.0, rng=0)
    value, step, lengths, mean = plot_run(result).axes
    history = result.history
    assert value.lines[1].get_xydata()[-1].tolist() == [result.nfev, result.fun] and value.get_yscale() == "log"
    assert np.array_equal(step.lines[0].get_ydata(), history["sigma"])
    for axes, name in (lengths, "axis_lengths"), (mean, "mean"):
        assert np.array_equal([line.get_ydata() for line in axes.lines], history[name].T)


@pytest.mark.parametrize(
    ("offset", "optimum", "label"), [(-5, None, "value + 5"), (5, None, "value - 5"), (5, 4, "value - 4")]
)
def test_values_are_drawn_above_a_floor(offset, optimum, label):
    result = minimize(lambda x: x @ x + offset, [1, 2], 1.0, rng=0)
    axes = plot_convergence({"run": result}, optimum=optimum)
    assert axes.get_ylabel() == label and np.nanmin(axes.lines[0].get_ydata()) < (1.001 if optimum else 1e-10)


def test_labels_stay_text_and_groups_share_a_colour():
    curve = {"nfev": [1, 2, 3], "fun": [3.0, 1e-9, 2.0]}
    axes = plot_convergence({"_a": [curve, curve], r"$\b$": curve})
    axes.figure.canvas.draw()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_a", r"$\b$"]
    assert [line.get_color() for line in axes.lines] == ["C0", "C0", "C1"]
    assert axes.lines[0].get_ydata().tolist() == [3.0, 1e-9, 1e-9]


@pytest.mark.parametrize("fun", [lambda x: np.nan, lambda x: 1.0, None])
def test_runs_without_progress_can_be_drawn(fun):
    figure = plot_run(minimize(fun, [0, 0], rng=0) if fun else CMAES([0, 0]))
    figure.canvas.draw()
    assert len(figure.axes[3].lines) == 2


def test_the_means_of_searched_variables_keep_their_names():
    figure = plot_run(minimize(cma.ff.sphere, bounds=[(1, 1), (-1, 2), (-1, 2)], rng=0))
    assert [text.get_text() for text in figure.axes[3].get_legend().get_texts()] == ["x[0]", "x[1]", "x[2]"]


def test_pycmas_three_ways_to_plot():
    _, es = cma.fmin2(cma.ff.sphere, [1, 2], 1, {"verb_disp": 0})
    es.plot(), es.logger.plot(), cma.plot()
    assert len(pyplot.get_fignums()) == 3


@pytest.mark.parametrize("runs", [{}, {"a": []}, {"a": 3}])
def test_what_is_no_run_is_refused(runs):
    with pytest.raises(ValueError, match="run"):
        plot_convergence(runs)


def test_importing_needs_neither_scikit_learn_nor_matplotlib():
    program = "import sys, fastevo.plot; sys.exit(bool({'sklearn', 'matplotlib'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


def test_pycmas_way_to_save_a_plot(tmp_path):
    cma.fmin2(cma.ff.sphere, [1, 1], 1, {"maxiter": 5, "verb_disp": 0})
    cma.plot()
    cma.s.figsave(tmp_path / "run.png")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
