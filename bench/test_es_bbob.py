"""The quality of the answers on COCO's BBOB suite, beside pycma."""

import pytest

from bench import es_bbob

CONTENDERS = {
    "fastevo": es_bbob.fastevo,
    "fastevo, random start": es_bbob.fastevo_from_random_start,
    "pycma": es_bbob.pycma,
}


@pytest.mark.full
@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("n", [5, 10, 20])
def test_bbob(record, n, contender):
    score = es_bbob.scores(CONTENDERS[contender], n).mean()
    record("BBOB score", f"{n} variables", **{contender: float(score)})
    assert score > 20
