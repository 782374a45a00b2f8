"""A progress bar for a running solve."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastevo.svm.dual import jobs

_REFRESH_SECONDS = 0.1


@contextmanager
def progress_bar(signals: np.ndarray, ledgers: np.ndarray, tolerances: np.ndarray, after: float) -> Iterator[None]:
    """Draw, from `after` seconds on, the share of programs solved; or of one, how far its gap has come down."""
    from tqdm import tqdm

    bar = tqdm(total=1.0, desc="fit", delay=after, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}")
    finished, worst = threading.Event(), 0.0

    def draw() -> None:
        nonlocal worst
        gap, share = max(ledgers["gap"].max(), 0.0), signals[jobs.SOLVED] / len(tolerances)
        worst = max(worst, gap)
        if len(tolerances) == 1 and not share and math.inf > worst > gap > 0 and worst > tolerances[0]:
            share = min(math.log(worst / gap) / math.log(worst / tolerances[0]), 0.99)
        bar.set_postfix_str(f"gap {gap:.2g}", refresh=False)
        bar.update(max(share - bar.n, 0.0))

    def keep_drawing() -> None:
        while not finished.wait(_REFRESH_SECONDS):
            draw()

    drawer = threading.Thread(target=keep_drawing, name="fastevo-progress")
    with bar:
        drawer.start()
        try:
            yield
        finally:
            finished.set()
            drawer.join()
            draw()
