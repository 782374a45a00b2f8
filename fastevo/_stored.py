"""The format number in a pickled estimator's state."""

from typing import Any


def without_format(state: dict[str, Any], newest: int, kind: str) -> dict[str, Any]:
    """A copy of `state` without its `_format`, which must be one that this release reads."""
    state = dict(state)
    if (version := state.pop("_format")) > newest:
        raise ValueError(f"This {kind} is stored in format {version}. Upgrade fastevo, which reads up to {newest}.")
    return state
