"""The disk cache, on a copy of the compile plumbing with two small modules beside it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastevo

PROGRAM = "from fastevo.outer import outer; print(outer(1), outer(1.5), sum(outer.stats.cache_misses.values()))"
INNER = "from fastevo._native.bare import bare_helper\n@bare_helper\ndef inner(x): return x + {}\n"
OUTER = """from fastevo._native.bare import bare_jit
from fastevo.inner import inner
@bare_jit
def outer(x): return inner(x)
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "fastevo"
    shutil.copytree(
        Path(fastevo.__file__).parent / "_native", folder / "_native", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name, source in {"__init__": "", "inner": INNER.format(1), "outer": OUTER}.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def start(package, program=PROGRAM, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.Popen(
        [sys.executable, "-B", "-c", program], cwd=package.parent, env=environment, stdout=subprocess.PIPE, text=True
    )


def run(package, **variables):
    return start(package, **variables).communicate(timeout=300)[0].split()


def test_an_edit_to_a_callee_or_a_damaged_entry_compiles_again(package):
    assert [run(package), run(package)] == [["2", "2.5", "2"], ["2", "2.5", "0"]]
    (package / "inner.py").write_text(INNER.format(10))
    assert run(package) == ["11", "11.5", "2"]
    entries = list(package.glob("__pycache__/*.nbc"))
    assert len(entries) == 2
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    assert run(package) == ["11", "11.5", "1"]


def test_eight_processes_fill_an_empty_cache_at_once(package):
    programs = [PROGRAM, PROGRAM.replace("print(", "outer(1.5); print(")] * 4
    for process in [start(package, program) for program in programs]:
        assert process.communicate(timeout=300)[0].split()[:2] == ["2", "2.5"]
    assert run(package) == ["2", "2.5", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder the Linux way")
def test_a_read_only_install_caches_elsewhere_or_not_at_all(package, tmp_path):
    blocked = package / "__pycache__"
    blocked.write_text("A file in the folder's place stops even root.")
    assert [run(package, XDG_CACHE_HOME=str(tmp_path / "user"))[2] for _ in range(2)] == ["2", "0"]
    assert run(package, XDG_CACHE_HOME=str(blocked)) == ["2", "2.5", "2"]
