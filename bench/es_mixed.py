"""Mixed spaces of about six variables: made surfaces, and small tuning tasks on real data.

A space maps each name to ("real" or "integer", low, high, log) or to ("category", choices).
"""

import math
import warnings
from typing import NamedTuple

import numpy as np


class Task(NamedTuple):
    space: dict
    objective: object
    optimum: float | None = None  # None where only the best of all runs can stand in for it


NUMBERS = {
    "a": ("real", -5.0, 5.0, False),
    "b": ("real", 0.0, 1.0, False),
    "rate": ("real", 1e-6, 1.0, True),
    "count": ("integer", 1, 20, False),
}
SHAPES = {
    "bowl": lambda z: z @ z,
    "valley": lambda z: z**2 @ np.logspace(-0.5, 1.5, len(z)),
    "cone": lambda z: abs(z).sum() / 2,
    "ripples": lambda z: z @ z + 0.1 * (1 - np.cos(2 * np.pi * z)).sum(),
    "well": lambda z: 3 * (1 - math.exp(-(z @ z) / 2)),
    "steep": lambda z: math.expm1(z @ z / 2),
}


def _shares(x):
    return np.array([(x["a"] + 5) / 10, x["b"], 1 + math.log10(x["rate"]) / 6, (x["count"] - 1) / 19])


def made_surface(shape, instance):
    """Each kind moves the best value of every number, each method that of one, and both add a cost. The least is 0."""
    rng = np.random.default_rng([list(SHAPES).index(shape), instance])
    kinds, methods = list("ABCDE"[: 3 + instance % 3]), ["p", "q", "r"]
    centres = rng.uniform(0.25, 0.75, 4) + rng.uniform(-0.25, 0.25, (len(kinds), 4))
    centres[:, 3] = np.round(19 * centres[:, 3]) / 19
    moves = rng.uniform(-0.2, 0.2, len(methods))
    kind_costs = rng.permutation(np.linspace(0, 1, len(kinds)))
    method_costs = rng.permutation(np.linspace(0, 0.6, len(methods)))
    rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]

    def objective(x):
        kind, method = kinds.index(x["kind"]), methods.index(x["method"])
        centre = centres[kind].copy()
        centre[0] = np.clip(centre[0] + moves[method], 0, 1)
        return float(SHAPES[shape](3 * rotation @ (_shares(x) - centre)) + kind_costs[kind] + method_costs[method])

    return Task(NUMBERS | {"kind": ("category", kinds), "method": ("category", methods)}, objective, 0.0)


def _split(folder, name, train, test):
    with np.load(folder / f"{name}.npz") as data:
        rows = np.random.default_rng(0).permutation(len(data["y"]))[: train + test]
        X, y = data["X"][rows].astype(float), data["y"][rows].astype(float)
    X = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
    return X[:train], y[:train], X[train:], y[train:]


def _tuning(data, space, build, is_regression):
    from sklearn import config_context

    X, y, X_test, y_test = data
    if is_regression:
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()

    def objective(x):
        with (
            warnings.catch_warnings(action="ignore"),
            config_context(assume_finite=True, skip_parameter_validation=True),
        ):
            predicted = build(x).fit(X, y).predict(X_test)
        return float(np.mean((predicted - y_test) ** 2 if is_regression else predicted != y_test))

    return Task(space, objective)


def _svc(folder):
    from sklearn.svm import SVC

    space = {
        "C": ("real", 1e-3, 1e3, True),
        "gamma": ("real", 1e-4, 10.0, True),
        "coef0": ("real", -1.0, 2.0, False),
        "degree": ("integer", 1, 5, False),
        "kernel": ("category", ["rbf", "poly", "sigmoid"]),
        "class_weight": ("category", [None, "balanced"]),
    }
    return _tuning(_split(folder, "spambase", 150, 400), space, lambda x: SVC(max_iter=2000, **x), False)


def _svr(folder):
    from sklearn.svm import SVR

    space = {
        "C": ("real", 1e-2, 1e3, True),
        "gamma": ("real", 1e-4, 10.0, True),
        "epsilon": ("real", 1e-3, 1.0, True),
        "coef0": ("real", 0.0, 2.0, False),
        "degree": ("integer", 1, 4, False),
        "kernel": ("category", ["rbf", "poly", "sigmoid"]),
    }
    return _tuning(_split(folder, "california", 150, 300), space, lambda x: SVR(max_iter=1000, **x), True)


def _tree(folder):
    from sklearn.tree import DecisionTreeRegressor

    space = {
        "max_depth": ("integer", 1, 16, False),
        "min_samples_leaf": ("integer", 1, 64, True),
        "max_features": ("real", 0.1, 1.0, False),
        "ccp_alpha": ("real", 1e-5, 0.1, True),
        "splitter": ("category", ["best", "random"]),
        "min_samples_split": ("integer", 2, 64, True),
    }
    data = _split(folder, "cpusmall", 300, 500)
    return _tuning(data, space, lambda x: DecisionTreeRegressor(random_state=0, **x), True)


def _sgd(folder):
    from sklearn.linear_model import SGDClassifier

    space = {
        "alpha": ("real", 1e-6, 1.0, True),
        "eta0": ("real", 1e-4, 10.0, True),
        "l1_ratio": ("real", 0.0, 1.0, False),
        "max_iter": ("integer", 1, 20, True),
        "loss": ("category", ["hinge", "log_loss", "modified_huber", "perceptron"]),
        "learning_rate": ("category", ["constant", "invscaling", "optimal"]),
    }
    data = _split(folder, "credit_default", 300, 500)
    return _tuning(data, space, lambda x: SGDClassifier(penalty="elasticnet", tol=None, random_state=0, **x), False)


def _mlp(folder):
    from sklearn.neural_network import MLPRegressor

    space = {
        "hidden_layer_sizes": ("integer", 2, 64, True),
        "learning_rate_init": ("real", 1e-4, 1.0, True),
        "alpha": ("real", 1e-5, 10.0, True),
        "beta_1": ("real", 0.0, 0.99, False),
        "max_iter": ("integer", 5, 25, False),
        "activation": ("category", ["relu", "tanh", "logistic", "identity"]),
    }
    return _tuning(_split(folder, "cpusmall", 200, 300), space, lambda x: MLPRegressor(random_state=0, **x), True)


TUNING_TASKS = {"SVC": _svc, "SVR": _svr, "tree": _tree, "SGD": _sgd, "MLP": _mlp}


def suggest(trial, space):
    """The space's variables, from an Optuna trial."""
    ask = {"real": trial.suggest_float, "integer": trial.suggest_int}
    return {
        name: trial.suggest_categorical(name, rest[0])
        if kind == "category"
        else ask[kind](name, *rest[:2], log=rest[2])
        for name, (kind, *rest) in space.items()
    }


def declare(space):
    """The space as fastevo's `bounds`."""
    import fastevo

    classes = {"real": fastevo.Real, "integer": fastevo.Integer, "category": fastevo.Categorical}
    return {name: classes[kind](*rest) for name, (kind, *rest) in space.items()}
