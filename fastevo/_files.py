"""Writing a file so that a failure leaves the earlier one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` in one step, once the block has ended without an error."""
    if path.exists() and not path.is_file():  # A device or a pipe holds nothing to lose, and must stay what it is.
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()  # A link keeps pointing at the file.
    draft = path.with_name(f".fastevo-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
