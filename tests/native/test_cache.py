"""The disk cache, and how processes share it."""

import os
import shutil
import subprocess
import sys

import pytest

from fastevo._native.cache import source_digest
from fastevo._native.jit import jit
from tests.native.packages import make_package, start, words

PROGRAM = "from fastevo.outer import outer; print(outer(1), outer(1.5), sum(outer.stats.cache_misses.values()))"
COLD, WARM = ["3", "3.0", "2"], ["3", "3.0", "0"]
INNER = "from fastevo._native.jit import helper\n@helper\ndef inner(x): return max(x, {})\n"
OUTER = """from fastevo._native.jit import jit
from fastevo.inner import inner
@jit
def outer(x): return inner(x)
"""
HOLD_CLAIM = """
import time, numba
from fastevo._native.cache import Entry
from fastevo.outer import outer
with Entry(outer.py_func, (numba.int64,)).claim(0) as claimed:
    print(claimed, flush=True)
    time.sleep(300)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's cache folder, permissions or terminals")


@pytest.fixture
def package(tmp_path):
    return make_package(tmp_path, inner=INNER.format(3), outer=OUTER)


def run(package, before="", **variables):
    return words(start(package, f"{before}\n{PROGRAM}", **variables))


def test_an_edit_to_a_callee_or_a_damaged_entry_compiles_again(package):
    assert run(package) == COLD
    (package / "inner.py").write_text(INNER.format(10))
    assert run(package) == ["10", "10.0", "2"]
    cut, zeroed = package.glob("__pycache__/*")
    cut.write_bytes(cut.read_bytes()[:100])
    content = zeroed.read_bytes()
    zeroed.write_bytes(content[:500] + bytes(4096) + content[4596:])
    assert run(package) == ["10", "10.0", "2"]
    assert run(package) == ["10", "10.0", "0"]


def test_processes_that_start_cold_together_compile_each_entry_once(package):
    programs = [PROGRAM, PROGRAM.replace("print(", "outer(1.5); print(")] * 2
    outputs = [words(process) for process in [start(package, program) for program in programs]]
    assert all(output[:2] == COLD[:2] for output in outputs)
    assert sum(int(output[2]) for output in outputs) == 2


def test_neither_a_stuck_nor_a_killed_process_blocks_the_others(package):
    patience = "import fastevo._native.dispatch as dispatch; dispatch.CLAIM_PATIENCE_SECONDS = {}"
    with start(package, HOLD_CLAIM) as holder:
        try:
            assert holder.stdout.readline() == "True\n"
            assert run(package, patience.format(0.1)) == COLD
        finally:
            holder.kill()
    for entry in package.glob("__pycache__/*.nbc"):
        entry.unlink()
    assert run(package, patience.format(1e9)) == COLD


@linux_only
def test_a_read_only_install_caches_elsewhere_or_not_at_all(package):
    blocked = package / "__pycache__"
    blocked.write_text("A file in the folder's place stops even root.")
    assert [run(package), run(package)] == [COLD, WARM]
    assert run(package, XDG_CACHE_HOME=str(blocked)) == COLD


def test_what_another_user_compiled_is_loaded(package, tmp_path):
    # Permissions do not stop root, so the refusal is staged.
    refuse = """
import tempfile
original = tempfile.TemporaryFile
def refuse(dir):
    if dir.name == "__pycache__":
        raise PermissionError
    return original(dir=dir)
tempfile.TemporaryFile = refuse
"""
    assert run(package) == COLD
    assert run(package, refuse) == WARM
    assert run(package, refuse, NUMBA_CACHE_DIR=str(tmp_path / "chosen")) == WARM


@linux_only
def test_an_import_from_a_zip_is_cached(package, tmp_path):
    archive = shutil.make_archive(tmp_path / "app", "zip", tmp_path, "fastevo")
    shutil.rmtree(package)
    assert [run(package, PYTHONPATH=archive), run(package, PYTHONPATH=archive)] == [COLD, WARM]


def test_an_install_without_sources_runs_uncached(package):
    subprocess.run([sys.executable, "-m", "compileall", "-q", "-b", package], check=True)
    for source in list(package.rglob("*.py")):
        source.unlink()
    assert run(package) == COLD
    assert not list(package.parent.rglob("*.nbc"))


@linux_only
def test_a_frozen_application_keeps_its_code_wherever_it_is_unpacked(package, tmp_path):
    frozen = "import sys; sys.frozen = True"
    assert run(package, frozen) == COLD
    elsewhere = make_package(tmp_path / "elsewhere", inner=INNER.format(3), outer=OUTER)
    assert run(elsewhere, frozen, XDG_CACHE_HOME=str(tmp_path / "user")) == WARM


def test_closures_do_not_share_an_entry():
    def adder(step):
        return jit(lambda x: x + step)

    assert [adder(1)(0), adder(2)(0)] == [1, 2]


def test_disabling_the_users_jit_leaves_ours(package):
    own = "import numba, atexit; atexit.register(lambda: print(type(numba.njit(lambda: 0)).__name__))"
    assert run(package, own, NUMBA_DISABLE_JIT="1") == [*COLD, "function"]


@linux_only
def test_only_a_terminal_is_told_of_compiling_and_only_once(package, tmp_path):
    screen, terminal = os.openpty()
    for expected in (COLD, WARM):
        assert words(start(package, PROGRAM, stderr=terminal)) == expected
    assert os.read(screen, 4096).count(b"compiling") == 1
    os.close(screen)
    os.close(terminal)
    piped = start(package, PROGRAM, stderr=subprocess.STDOUT, NUMBA_CACHE_DIR=str(tmp_path / "chosen"))
    assert words(piped) == COLD


def test_importing_a_submodule_does_not_depend_on_the_rest_of_its_package(tmp_path, monkeypatch):
    digests = []
    for version in ("1", "2"):
        folder = tmp_path / version / "fastevo"
        folder.mkdir(parents=True)
        sources = {
            "__init__": f"name = {version}",
            "a": "",
            "b": "from fastevo import a",
            "c": "from fastevo import name",
        }
        for name, source in sources.items():
            (folder / f"{name}.py").write_text(source)
        monkeypatch.setattr("fastevo._native.cache._ROOT", folder.parent)
        digests.append([source_digest(folder / "b.py"), source_digest(folder / "c.py")])
    assert digests[0][0] == digests[1][0]
    assert digests[0][1] != digests[1][1]
