import cma as pycma
import numpy as np
import pytest

from fastevo.cma import ff

X = np.array([[0.3, -1.2, 2.0, 0.7, -0.1], [1.0, 0.0, -3.0, 0.2, 0.5]])


@pytest.mark.parametrize("name", sorted({*ff.__all__} - {"ellirot", "somenan"}))
def test_each_agrees_with_pycmas(name):
    np.random.seed(0)
    theirs = getattr(pycma.ff, name)(X[0])
    np.random.seed(0)
    ours = getattr(ff, name)(list(X[0]))
    assert isinstance(ours, float) and ours == pytest.approx(theirs)


@pytest.mark.parametrize("name", sorted({*ff.__all__} - {"noisysphere", "rand", "somenan"}))
def test_each_takes_rows_of_points(name):
    function = getattr(ff, name)
    assert function(X) == pytest.approx([function(x) for x in X])


def test_a_rotation_keeps_the_curvatures():
    hessian = np.array([[ff.ellirot(a + b, 100) - ff.ellirot(a - b, 100) for a in np.eye(3)] for b in np.eye(3)]) / 4
    assert np.linalg.eigvalsh(hessian) == pytest.approx([1, 10, 100]) and abs(hessian[0, 1]) > 0.1
