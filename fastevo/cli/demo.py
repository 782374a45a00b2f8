"""Train an SVM on digits, race two evolution strategies, and measure the speed-ups."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from fastevo.cli.output import check_picture, save_picture

if TYPE_CHECKING:
    from fastevo.cli.demo_runs import Run, Training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the strategies' race (.png, .svg or .pdf)")


def _print_trainings(trainings: list[Training]) -> None:
    print(f"{'kernel':8}{'accuracy':>9}{'support':>9}{'fastevo':>11}{'scikit-learn':>21}{'NumPy reference':>21}")
    for training in trainings:
        ours, *others = training.seconds.values()
        peers = "".join(f"{f'{1e3 * seconds:.1f} ms ({seconds / ours:.1f}x)':>21}" for seconds in others)
        print(f"{training.kernel:8}{training.accuracy:9.4f}{training.n_support:9}{1e3 * ours:8.1f} ms{peers}")
    agreement = min(training.agreement for training in trainings)
    print(f"In brackets, fastevo's speed-up. {agreement:.1%} of the predictions are the same as scikit-learn's.")


def _print_race(runs: list[Run], target: float) -> None:
    print(f"{'problem':14}{'strategy':17}{'evaluations':>11}{'best value':>12}  result")
    for run in runs:
        result = "solved" if run.best[-1] <= target else "stalled"
        place = f" at x = {run.means[0]:.6f}" if len(run.means) == 1 else ""
        print(f"{run.problem:14}{run.strategy:17}{run.evaluations[-1]:11,}{run.best[-1]:12.1e}  {result}{place}")


def _print_speeds(seconds: dict[str, float]) -> None:
    baseline, *_ = seconds.values()
    for place, (name, spent) in enumerate(seconds.items()):
        print(f"{name:27}{1e3 * spent:8.1f} ms" + f"  speed-up {baseline / spent:.1f}x" * bool(place))


def _draw_race(runs: list[Run], path: Path) -> None:
    from matplotlib.figure import Figure

    from fastevo.plot import plot_convergence

    problems = list(dict.fromkeys(run.problem for run in runs))
    figure = Figure(figsize=(10, 4), layout="constrained")
    for problem, axes in zip(problems, figure.subplots(1, len(problems)), strict=True):
        curves = {run.strategy: {"nfev": run.evaluations, "fun": run.best} for run in runs if run.problem == problem}
        plot_convergence(curves, optimum=0, ax=axes).set_title(problem.capitalize())
    save_picture(figure, path)


def run(arguments: argparse.Namespace) -> None:
    if arguments.plot:
        check_picture(arguments.plot)
    print("Compiling, which is slow only the first time ...", end=" ", flush=True)
    from fastevo.cli import demo_runs

    print(f"{demo_runs.warm_up():.1f} s, and no part of the times below.")
    X, _, X_test, _ = demo_runs.digits()
    print(f"\nSVM on scikit-learn's digits, above 4 against the rest: {len(X):,} to train, {len(X_test)} to test\n")
    _print_trainings([demo_runs.train(kernel) for kernel in ("gauss", "poly")])

    print("\nEvolution strategies on a root of x^5 + 3.4 * 4^x - 6x^2 + 4x + 1, and on")
    print(f"a rotated ellipsoid of {demo_runs.VARIABLES} variables with condition number 1e6\n")
    runs = [demo_runs.race(problem, name) for problem in demo_runs.PROBLEMS for name in demo_runs.STRATEGIES]
    _print_race(runs, demo_runs.TARGET)

    print(f"\nTime for CMA-ES to bring the ellipsoid down to {demo_runs.TARGET:g}\n")
    _print_speeds(demo_runs.time_to_target())
    if arguments.plot:
        _draw_race(runs, arguments.plot)
