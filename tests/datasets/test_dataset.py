import numpy as np
import pytest

from fastevo.datasets import Dataset, Holdout
from fastevo.datasets.dataset import stratified_order


@pytest.mark.parametrize("seed", range(5))
def test_every_prefix_keeps_the_classes_shares(seed):
    counts = np.random.default_rng(seed).integers(1, 300, 4)
    labels = np.repeat(np.arange(4), counts)
    order = stratified_order(len(labels), labels, seed)
    assert sorted(order) == list(range(len(labels)))
    assert set(labels[order[:4]]) == {0, 1, 2, 3}
    seen = np.eye(4)[labels[order]].cumsum(axis=0)
    assert np.abs(seen - np.outer(np.arange(1, len(labels) + 1), counts / counts.sum())).max() <= 3


def test_a_holdout_splits_the_rows_and_leaves_every_class_to_fit():
    y = np.array([0] * 19 + [1])
    data = Dataset(np.arange(20.0)[:, None], y).split(*Holdout(0.5).split(20, y))
    assert sorted([*data.X[:, 0], *data.X_test[:, 0]]) == list(range(20))
    assert (len(data.y_test), data.y.sum()) == (10, 1)
    with pytest.raises(ValueError, match="none to score"):
        Holdout(0.01).split(10, data.y)
