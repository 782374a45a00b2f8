"""Fixtures that time contenders side by side, and the tables that end a run."""

import statistics
import time
from collections import defaultdict
from pathlib import Path

import pytest

from bench.peers import MissingPeer

OURS = "fastevo"
SECONDS_A_CONTENDER = 0.5

timings = defaultdict(lambda: defaultdict(dict))  # table -> case -> contender -> seconds
figures = defaultdict(lambda: defaultdict(dict))  # table -> row -> column -> value
table_files = {}  # table -> the benchmark file that fills it
missing_peers = defaultdict(set)  # benchmark file -> names


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="folder of real data sets; cases that need it skip without")
    parser.addoption("--full", action="store_true", help="also run the benchmarks that take many minutes")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: takes minutes, and runs only with --full")


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("needs --full")


def pytest_runtest_makereport(item, call):
    if call.excinfo and isinstance(call.excinfo.value, MissingPeer):
        missing_peers[item.path].add(call.excinfo.value.name)


@pytest.fixture
def data_folder(request):
    return request.config.getoption("--data") or pytest.skip("needs --data FOLDER")


@pytest.fixture
def measure(benchmark, request):
    """`measure(table, case, contender, run)` times `run()` and returns its result.

    The first call is a warm-up unless `warm_up` gives a cheaper one. `per` divides the time, for figures
    such as seconds an evaluation. Call `measure.discard()` when the answer turns out not to agree.
    """

    def measure(table, case, contender, run, *, per=1, warm_up=None):
        benchmark.group = f"{table}: {case}"
        table_files[table] = request.path
        (warm_up or run)()
        seconds, result = [], None

        def timed():
            nonlocal result
            start = time.perf_counter()
            result = run()
            seconds.append(time.perf_counter() - start)

        timed()
        if seconds[0] > 4 * SECONDS_A_CONTENDER:
            # Too slow to repeat: hand pytest-benchmark the one measurement.
            benchmark._make_stats(1).update(seconds[0])
            benchmark._mode = "benchmark.pedantic(...)"
        else:
            benchmark.pedantic(timed, rounds=min(max(int(SECONDS_A_CONTENDER / seconds[0]), 2), 2000))
        timings[table][case][contender] = statistics.median(seconds) / per
        measure.discard = lambda: timings[table][case].pop(contender)
        return result

    return measure


@pytest.fixture
def record():
    """`record(table, row, column=value, ...)` adds figures other than times to the closing tables."""
    return lambda table, row, **columns: figures[table][row].update(columns)


def markdown(rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [["case", *columns], ["---"] * (len(columns) + 1)]
    for name, row in rows.items():
        cells = (row.get(column, "") for column in columns)
        lines.append([str(name), *(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)])
    return ["| " + " | ".join(line) + " |" for line in lines]


def with_speed_ups(cases, missing):
    """Adds the fastest other contender's time over ours to each case, and the geometric mean of those."""
    rows, ratios = {}, []
    caveat = f" (without {', '.join(sorted(missing))})" if missing else ""
    for case, seconds in cases.items():
        rows[case] = dict(seconds)
        others = [value for contender, value in seconds.items() if contender != OURS]
        if OURS in seconds and others:
            ratios.append(min(others) / seconds[OURS])
            rows[case]["speed-up"] = f"{ratios[-1]:.2f}x{caveat}"
    if len(ratios) > 1:
        rows["geometric mean"] = {"speed-up": f"{statistics.geometric_mean(ratios):.2f}x{caveat}"}
    return rows


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    tables = {
        f"{table} (seconds)": with_speed_ups(cases, missing_peers[table_files[table]])
        for table, cases in timings.items()
    }
    for title, rows in (tables | figures).items():
        terminalreporter.section(title)
        for line in markdown(rows):
            terminalreporter.line(line)
    for path, names in missing_peers.items():
        if names:
            terminalreporter.line(f"{path.name} ran without {', '.join(sorted(names))}.", red=True)
