"""The format number of stored state, and the one way from an earlier format to today's.

Stored state is a dict of plain values, whose keys are a schema of their own and not the names in the code. A migration
is a pure function from one format's dict to the next one's.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

type State = dict[str, Any]
type Migration = Callable[[State], State]

FORMAT = 2
FORMAT_KEY = "_format"


def stamped(state: Mapping[str, Any]) -> State:
    """`state` with today's format number."""
    return {**state, FORMAT_KEY: FORMAT}


def upgraded(state: State, kind: str, migrations: Mapping[int, Migration]) -> State:
    """A stamped `state` in today's format, without its number.

    `migrations[n]` leads from format n to the next. A format with none left this `kind` of state as it was.
    """
    state = dict(state)
    version = state.pop(FORMAT_KEY, None)
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"This stored {kind} is damaged: it has no format number.")
    if version > FORMAT:
        raise ValueError(
            f"This {kind} is stored in format {version}, by a newer release. "
            f"Upgrade fastevo, which reads up to {FORMAT}."
        )
    for step in range(version, FORMAT):
        if step in migrations:
            try:
                state = migrations[step](state)
            except KeyError as error:
                raise ValueError(f"This stored {kind} is damaged: it lacks the field {error}.") from error
    return state


def check_fields(state: Mapping[str, Any], fields: Collection[str], kind: str) -> None:
    """Refuse a `state` whose keys are not exactly `fields`."""
    if missing := sorted(set(fields) - state.keys()):
        raise ValueError(f"This stored {kind} is damaged: it lacks the field {missing[0]!r}.")
    if unknown := sorted(state.keys() - set(fields)):
        raise ValueError(f"This stored {kind} has the unknown field {unknown[0]!r}.")


class Schema:
    """The keys under which an object's attributes are stored.

    Each word of `keys` is also its attribute's name. Where the two differ, as after a renaming, `key="attribute"`.
    """

    def __init__(self, keys: str = "", /, **attributes: str) -> None:
        self.attributes = {key: key for key in keys.split()} | attributes

    def __add__(self, other: Schema) -> Schema:
        return Schema(**self.attributes, **other.attributes)

    def dump(self, owner: Any) -> State:
        """The attributes by key, with copies of arrays and lists."""
        values = {key: getattr(owner, name) for key, name in self.attributes.items()}
        return {key: value.copy() if isinstance(value, np.ndarray | list) else value for key, value in values.items()}

    def read(self, state: State, kind: str) -> dict[str, Any]:
        """The stored values, by attribute."""
        check_fields(state, self.attributes, kind)
        return {name: state[key] for key, name in self.attributes.items()}
