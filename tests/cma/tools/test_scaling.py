import cma as pycma
import numpy as np
import pytest

from fastevo.cma import ScaleCoordinates

X = np.array([0.3, -1.2, 2.0, 0.7])


@pytest.mark.parametrize(
    "arguments",
    [
        {"multipliers": [1, 10, 100, 1000]},
        {"multipliers": [2, 3], "zero": [1, 2, 3]},
        {"multipliers": [2, 3], "lower": [1, 2, 3]},
        {"zero": [5]},
        {"upper": [1, 2, 3]},
        {"lower": [-1, 4]},
        {"lower": [-1, 0], "upper": [1, 2, 3], "from_lower_upper": (-5, 5)},
    ],
    ids=str,
)
def test_it_agrees_with_pycmas(arguments):
    ours, theirs = (scale(pycma.ff.elli, **arguments) for scale in (ScaleCoordinates, pycma.ScaleCoordinates))
    assert ours(X) == pytest.approx(theirs(X)) and ours.transform(X) == pytest.approx(theirs.transform(X))
    assert ours.inverse(ours.scale_and_offset(X)) == pytest.approx(X)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"multipliers": 2, "upper": 3}, "give multipliers and zero"),
        ({"lower": [0, 2], "upper": 1}, "upper must be above lower"),
        ({"upper": np.inf}, "upper must be one or more finite"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ScaleCoordinates(sum, **arguments)
