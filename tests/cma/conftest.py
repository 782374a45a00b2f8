import cma as pycma
import pytest

import fastevo.cma


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """pycma writes files."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=[pycma, fastevo.cma], ids=["pycma", "fastevo"])
def cma(request):
    """A test that takes this is a program that runs under both."""
    return request.param
