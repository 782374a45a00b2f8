import cma as pycma
import numpy as np
import pytest

import fastevo.cma as ours


@pytest.mark.parametrize("noise", [0, 0.3, 10])
def test_the_measure_is_pycmas(noise):
    X = list(np.random.default_rng(0).normal(size=(12, 1)))

    def measures(cma):
        rng, handler = np.random.default_rng(1), cma.NoiseHandler(5, [1, 2, 20], reevals=4, epsilon=0)

        def fun(x):
            return x[0] + noise * rng.normal()

        return [(handler(X, [fun(x) for x in X], fun), handler.noiseS, handler.evaluations) for _ in range(20)]

    np.testing.assert_allclose(measures(ours), measures(pycma))


def test_the_loop_of_pycmas_manual(cma):
    rng = np.random.default_rng(0)

    def fun(x):
        return cma.ff.sphere(x) * np.exp(rng.normal())

    es = cma.CMAEvolutionStrategy(np.ones(4), 1, {"verbose": -9, "seed": 1})
    handler = cma.NoiseHandler(es.N, maxevals=[1, 1, 30])
    while not es.stop():
        X, values = es.ask_and_eval(fun, evaluations=handler.evaluations)
        es.tell(X, values)
        es.sigma *= handler(X, values, fun, es.ask)
        es.countevals += handler.evaluations_just_done
        es.logger.add(more_data=[handler.evaluations, handler.noiseS])
    assert cma.ff.sphere(es.result.xfavorite) < 1e-9 and es.countevals > 1.2 * es.popsize * es.countiter
