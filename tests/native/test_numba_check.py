import tomllib

import numba
import pytest
from numba.core.codegen import CPUCodeLibrary

from fastevo import _native


def test_an_untested_release_is_refused(monkeypatch):
    monkeypatch.setattr(numba, "__version__", "0.99.0")
    with pytest.raises(ImportError, match=r"not 0\.99\.0.*pip install"):
        _native._check_numba()


def test_a_moved_internal_is_named(monkeypatch):
    monkeypatch.delattr(CPUCodeLibrary, "_optimize_functions")
    with pytest.raises(ImportError, match=r"has no .*_optimize_functions"):
        _native._check_numba()


def test_the_requirement_is_the_tested_series(pytestconfig):
    major, minor = map(int, _native.TESTED_NUMBA.split("."))
    requirements = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["dependencies"]
    (requirement,) = [line for line in requirements if line.startswith("numba")]
    assert requirement.startswith(f"numba>={major}.{minor}")
    assert requirement.endswith(f"<{major}.{minor + 1}")
