"""The schema of a stored kernel model: its fields, their consistency, and the way from earlier formats."""

import numpy as np

from fastevo._stored import State, check_fields
from fastevo.svm.kernel.functions import FUNCTIONS

_FIELDS = (
    "kernel",  # name, gamma, coef0 and degree, as fitted
    "tol",
    "training_shape",
    "training_rows",  # only under a callable kernel
    "support",
    "support_counts",
    "support_vectors",
    "dual_coefficients",  # signed as `dual_coef_` and
    "intercepts",  # `intercept_` are
    "bounded_support",
    "statuses",  # This and the next two have one value for each intercept.
    "steps",
    "gaps",
    "classes",  # This and the next three are None, except in a classifier.
    "class_weights",
    "sigmoid_slopes",
    "sigmoid_offsets",
)
CLASSIFIER_FIELDS = {
    "classes": "classes_",
    "class_weights": "class_weight_",
    "sigmoid_slopes": "probA_",
    "sigmoid_offsets": "probB_",
}
_FORMAT_1_PARAMETERS = (
    *("C", "nu", "epsilon", "kernel", "degree", "gamma", "coef0", "shrinking", "tol", "cache_size", "verbose"),
    *("max_iter", "probability", "class_weight", "decision_function_shape", "break_ties", "random_state"),
    *("n_jobs", "max_time", "warm_start"),
)


def check_model(model: State, n_features: int | None) -> None:
    """Refuse a stored model whose arrays disagree. Compiled code would read them as other values."""
    check_fields(model, _FIELDS, "model")
    check_fields(model["kernel"], ("name", "gamma", "coef0", "degree"), "model")
    if model["kernel"]["name"] not in FUNCTIONS:
        raise ValueError(f"This stored model has the unknown kernel {model['kernel']['name']!r}. Upgrade fastevo.")
    counts, support = model["support_counts"], model["support"]
    n_classes = 1 if model["classes"] is None else len(model["classes"])
    n_pairs = max(n_classes * (n_classes - 1) // 2, 1)
    shapes: State = dict.fromkeys(("intercepts", "statuses", "steps", "gaps"), (n_pairs,)) | {
        "support_counts": (n_classes,),
        "support": (int(np.sum(counts)),),
        "dual_coefficients": (max(n_classes - 1, 1), np.size(support)),
    }
    if model["kernel"]["name"] != "precomputed":
        shapes["support_vectors"] = (np.size(support), n_features)
    if n_classes > 1 and np.size(model["sigmoid_slopes"]):
        shapes["sigmoid_slopes"] = shapes["sigmoid_offsets"] = (n_pairs,)
    for field, shape in shapes.items():
        if (found := np.shape(model[field])) != shape:
            raise ValueError(f"This stored model is damaged: {field!r} has shape {found}, and not {shape}.")
    if np.any(counts < 0) or np.any(support < 0) or np.any(support >= model["training_shape"][0]):
        raise ValueError("This stored model is damaged: its support vectors are not rows of its training data.")


def from_format_1(state: State) -> State:
    """Format 1 held each attribute under its own name."""
    rest = dict(state)
    parameters = {name: rest.pop(name) for name in _FORMAT_1_PARAMETERS if name in rest}
    if "_fitted" not in rest:
        return {"parameters": parameters, "fitted": None, "attached": rest}
    solved, report = rest.pop("_fitted"), rest.pop("fit_report_")
    model = {field: rest.pop(name, None) for field, name in CLASSIFIER_FIELDS.items()} | {
        "kernel": solved["kernel"],
        "tol": solved["tol"],
        "training_shape": rest.pop("shape_fit_"),
        "training_rows": rest.pop("_kernel_rows"),
        "support": rest.pop("support_"),
        "support_counts": rest.pop("n_support_"),
        "support_vectors": rest.pop("support_vectors_"),
        "dual_coefficients": rest.pop("dual_coef_"),
        "intercepts": rest.pop("intercept_"),
        "bounded_support": report["bounded_support"],
        "statuses": solved["outcomes"]["status"],
        "steps": solved["outcomes"]["steps"],
        "gaps": solved["outcomes"]["gap"],
    }
    for derived in ("_gamma", "n_iter_", "fit_status_", "kkt_gap_", "offset_"):
        rest.pop(derived, None)
    fitted = {
        "feature_count": rest.pop("n_features_in_", None),
        "feature_names": rest.pop("feature_names_in_", None),
        "report": report | {"integer_values": 0},
        "model": model,
    }
    return {"parameters": parameters, "fitted": fitted, "attached": rest}
