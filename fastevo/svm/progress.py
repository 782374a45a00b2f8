"""A progress bar for a running solve."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REFRESH_SECONDS = 0.1


@contextmanager
def progress_bar(read: Callable[[], tuple[int, float]], problems: int, tol: float, after: float) -> Iterator[None]:
    """Draw, from `after` seconds on, the share of problems solved; or of one, how far its gap has come down.

    Another thread calls `read()` for the number of solved problems and the gap.
    """
    from tqdm import tqdm

    bar = tqdm(total=1.0, desc="fit", delay=after, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}")
    finished = threading.Event()
    worst = 0.0

    def draw() -> None:
        nonlocal worst
        solved, gap = read()
        worst = max(worst, gap)
        share = solved / problems
        if problems == 1 and not solved and math.inf > worst > gap > 0 and worst > tol:
            share = min(math.log(worst / gap) / math.log(worst / tol), 0.99)
        bar.set_postfix_str(f"gap {max(gap, 0.0):.2g}", refresh=False)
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
