"""Hundreds and thousands of variables, beside pycma's diagonal mode."""

import warnings

import pytest

from bench import es_large

TABLE = "Evaluations to reach pycma's value after 10,000, over pycma's"


def ratio(fun, x0, sigma0):
    with warnings.catch_warnings(action="ignore"):
        value = es_large.pycma_value(fun, x0, sigma0)
    return es_large.evaluation_ratio(fun, x0, sigma0, value)


@pytest.mark.parametrize("n", [500, pytest.param(2000, marks=pytest.mark.full)])
@pytest.mark.parametrize("problem", es_large.PROBLEMS)
def test_many_variables(record, problem, n):
    record(TABLE, problem.__name__, **{str(n): (found := ratio(*problem(n)))})
    assert found < 3


@pytest.mark.parametrize("factor", [1e-4, 100])
@pytest.mark.parametrize("problem", [es_large.network])
def test_a_wrong_initial_step_size(record, problem, factor):
    fun, x0, sigma0 = problem(1000)
    record(TABLE, problem.__name__, **{f"1000, sigma0 x {factor:g}": (found := ratio(fun, x0, factor * sigma0))})
    assert found < 3
