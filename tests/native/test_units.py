"""Code that is compiled apart from its callers: when first reached, or at the same time in another process."""

import numba
import numpy as np
import pytest

from fastevo._native.bare import bare_unit
from fastevo._native.jit import helper, jit
from fastevo._native.threads import usable_threads
from tests.native.packages import make_package, start, words

ENGINE = """
from typing import NamedTuple
import numpy as np
from fastevo._native.atomics import AbandonedError, abandon
from fastevo._native.bare import bare_helper, bare_jit, bare_unit, lazy_unit

class Data(NamedTuple):
    values: np.ndarray
    factor: float

@lazy_unit
def rare(data, index) -> float:
    if index >= len(data.values):
        abandon()
    return data.values[index] * data.factor

@bare_unit
def inner(data) -> None:
    data.values[0] += 1

@bare_unit
def usual(data) -> bool:
    inner(data)
    return data.values[0] > 0

@bare_helper
def choose(data, index):
    return rare(data, index) if index else 1.0 * usual(data)

@bare_jit
def entry(data, index):
    return choose(data, index)
"""
PRELUDE = """
import os, numpy as np
from pathlib import Path
from fastevo._native import dispatch, processes
from fastevo._native.threads import for_each
from fastevo.engine import *
data = Data(np.arange(3.0), 5.0)
def cached(): return ",".join(sorted(path.name.split(".")[1] for path in Path("fastevo").glob("*/*.nbc")))
def compiled_here(): return sum(sum(f.stats.cache_misses.values()) for f in (entry, rare.unit, inner.unit, usual.unit))
"""


@pytest.fixture
def package(tmp_path):
    return make_package(tmp_path, engine=ENGINE)


def run(package, program, cores="1"):
    return words(start(package, PRELUDE + program, NUMBA_NUM_THREADS=cores))


def test_a_lazy_unit_is_compiled_when_threads_first_reach_it_and_then_kept(package):
    assert run(package, "print(entry(data, 0), data.values[0], cached())") == ["1.0", "1.0", "entry,inner,usual"]
    program = """
print(*for_each(lambda index: entry(data, index), [1, 2, 2], 3), compiled_here())
try:
    entry(data, 3)
except AbandonedError:
    print("raised")
"""
    assert run(package, program) == ["5.0", "10.0", "10.0", "1", "raised"]
    assert run(package, program) == ["5.0", "10.0", "10.0", "0", "raised"]


def test_an_interrupted_compile_can_be_tried_again_and_all_units_compiled_ahead(package):
    program = """
from unittest.mock import patch
entry(data, 0)
with patch.object(dispatch, "_obtain_all", side_effect=KeyboardInterrupt):
    try:
        entry(data, 1)
    except KeyboardInterrupt:
        print("interrupted")
dispatch.compile_lazy_units()
print(cached(), entry(data, 1))
"""
    assert run(package, program) == ["interrupted", "entry,inner,rare,usual", "5.0"]


@pytest.mark.skipif(usable_threads(None) < 2, reason="needs a spare core")
def test_an_extra_process_compiles_units_and_ends_with_the_call(package):
    # This process stays busy with the entry point until the other one has done both units.
    program = """
import time
from fastevo._native.cache import Entry
save = Entry.save
def save_late(self, value):
    deadline = time.monotonic() + 200
    while "inner" not in cached() and time.monotonic() < deadline:
        time.sleep(0.05)
    save(self, value)
Entry.save = save_late
print(entry(data, 0), compiled_here(), processes._running)
"""
    assert run(package, program, cores="2") == ["1.0", "1", "[]"]


@pytest.mark.parametrize("trouble", ["dispatch._SERVE = 'raise SystemExit'", "import sys; sys.executable += '-gone'"])
def test_an_extra_process_that_fails_changes_nothing(package, trouble):
    assert run(package, f"{trouble}\nprint(entry(data, 0), compiled_here())", cores="2") == ["1.0", "3"]


def test_a_unit_must_declare_a_plain_result():
    with pytest.raises(TypeError, match="returns None, bool, int or float"):
        bare_unit(lambda: None)


@helper
def doubled(values, offset=1.0):
    return 2 * values + offset


@helper
def twice_doubled(values):
    return doubled(doubled(values), offset=0.0)


def test_helpers_may_allocate_and_serve_any_compiled_caller():
    for decorate in (jit, numba.njit):
        assert decorate(lambda values: twice_doubled(values))(np.arange(3.0)).tolist() == [2, 6, 10]
