"""A copy of the compile plumbing with small modules beside it, and processes that run it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fastevo


def make_package(parent, **modules):
    folder, original = parent / "fastevo", Path(fastevo.__file__).parent
    shutil.copytree(original / "_native", folder / "_native", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(original / "_files.py", folder)
    for name, source in ({"__init__": ""} | modules).items():
        (folder / f"{name}.py").write_text(source)
    return folder


def start(package, program, stderr=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(package.parent / "user")} | variables
    return subprocess.Popen(
        [sys.executable, "-B", "-c", program],
        cwd=package.parent,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def words(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return output.split()
