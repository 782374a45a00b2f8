"""Nested plain state as a file.

The file is a ZIP archive, which brings checksums. `state.json` holds the state, in which each array stands as its
type, shape and offset into the member `arrays`. Loading runs no code.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastevo._files import replacing
from fastevo._stored import FORMAT_KEY, State

_KIND = "fastevo checkpoint"
_TYPES = {"f": "<f8", "i": "<i8"}


def write(path: Path, state: State) -> None:
    """Replace the file in one step, so that a kill or a power cut leaves the old state or the new."""
    arrays = bytearray()

    def place(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value.item()
        entry = {"array": value.dtype.kind, "shape": value.shape, "offset": len(arrays)}
        arrays.extend(value.astype(_TYPES[value.dtype.kind], copy=False).tobytes())
        return entry

    content = dict(state)
    text = json.dumps({"format": _KIND, "version": content.pop(FORMAT_KEY)} | content, default=place)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("state.json", text)
        archive.writestr("arrays", arrays)


def read(path: Path) -> State:
    """The inverse of `write`."""

    def fetch(entry: dict[str, Any]) -> Any:
        if "array" not in entry:
            return entry
        flat = np.frombuffer(arrays, _TYPES[entry["array"]], math.prod(entry["shape"]), entry["offset"])
        return flat.reshape(entry["shape"]).copy()

    with zipfile.ZipFile(path) as archive:
        arrays = archive.read("arrays")
        state = json.loads(archive.read("state.json"), object_hook=fetch)
    if state.pop("format") != _KIND:
        raise ValueError("its format is not fastevo's")
    state[FORMAT_KEY] = state.pop("version")
    return state
