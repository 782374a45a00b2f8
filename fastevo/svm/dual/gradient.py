"""Keeping gradients up to date: by the fused product, a linear kernel's one direction, or cached kernel rows.

Where kernel values are cheap, computing them again beats storing them. Where they are dear, the row cache holds
the kernel between the active variables and each one that has been in a working set. It evicts nothing: once it is
full it is dropped, and shrinking takes over.
"""

import numpy as np

from fastevo._native.bare import bare_helper
from fastevo.svm.dual import jobs
from fastevo.svm.dual.jobs import Bench, row_stride
from fastevo.svm.dual.kkt import Variables, share_near
from fastevo.svm.dual.workspace import (
    EPSILON_32,
    EPSILON_64,
    GRADIENT_UPDATES,
    SELECTION,
    Desk,
    charge,
    run_job,
)
from fastevo.svm.kernel.tiles import add_rows

_CACHE_ALL_UP_TO = 1536  # rows
_LEAST_CACHED_SHARE = 0.2  # of the active rows, for a cache to be worth starting


@bare_helper
def _list_rows(variables: Variables, listed: np.ndarray, out: np.ndarray) -> int:
    """The rows behind the listed variables, and their count. Neighbours with the same row share an entry."""
    count, last_row = 0, -1
    for variable in listed:
        row = out[np.uint64(count)] = variables.rows[variable]
        count, last_row = count + (row != last_row), row
    return count


@bare_helper
def open_cache(bench: Bench, desk: Desk, active: np.ndarray) -> None:
    """Start caching for the active variables, if enough of their kernel matrix fits."""
    ledger, variables, board = desk.ledger[0], desk.variables, bench.board
    place, last_row = -1, -1
    for variable in active:
        row = variables.rows[variable]
        place, last_row = row if ledger.stored else place + (row != last_row), row
        variables.details[variable].place, desk.slots[place] = place, place if ledger.stored else -1
    job, columns = board.counters[ledger.leader], len(desk.sensitivity) if ledger.stored else place + 1
    ledger.cache_columns, job[jobs.CACHE_STRIDE], job[jobs.CACHE_USED] = columns, row_stride(columns), 0
    ledger.caching = _LEAST_CACHED_SHARE * columns * row_stride(columns) <= board.caches.shape[1]


@bare_helper
def fill_cache(bench: Bench, desk: Desk, active: np.ndarray, chosen: np.ndarray) -> bool:
    """Compute the rows that the cache lacks for the chosen variables. Returns False if they do not fit."""
    ledger, variables, board = desk.ledger[0], desk.variables, bench.board
    job, sources, targets = board.counters[ledger.leader], board.sources[ledger.leader], board.targets[ledger.leader]
    used, new, columns = job[jobs.CACHE_USED], 0, ledger.cache_columns
    for variable in chosen:
        place = variables.details[variable].place
        if desk.slots[place] < 0:
            desk.slots[place], sources[new] = used + new, variables.rows[variable]
            new += 1
    room, kind = board.caches.shape[1] // job[jobs.CACHE_STRIDE], jobs.CACHE_ROWS
    if new == 0 or used + new > room:
        return new == 0
    _list_rows(variables, active, targets)
    # The whole matrix costs half, by symmetry. That pays when it is small, or when, with the solution taking
    # shape, so many variables still violate it that most rows will be needed anyway.
    shaped = used < columns // 8 <= used + new
    crowded = shaped and share_near(variables, active, 0.0) * len(active) > 0.6 * columns
    if columns <= room and (columns <= _CACHE_ALL_UP_TO or crowded or len(chosen) == len(active)):
        used, new, kind = 0, columns, jobs.CACHE_ALL
        for place in range(columns):
            desk.slots[place], sources[place] = place, targets[place]
    job[jobs.CACHE_USED] = used
    run_job(bench, ledger, kind, False, (new, columns))
    job[jobs.CACHE_USED] = used + new
    return True


@bare_helper
def update_gradient(
    bench: Bench, desk: Desk, moved: np.ndarray, saved: np.ndarray, stale: np.ndarray, wide: bool
) -> float:
    """Apply to the `stale` gradients the change in the `moved` multipliers since they were `saved`.

    Returns the typical rounding error of the update, in machine epsilons; 0 if nothing changed.
    """
    ledger, variables, board = desk.ledger[0], desk.variables, bench.board
    sources, weights = board.sources[ledger.leader], board.weights[ledger.leader]
    targets, sums = board.targets[ledger.leader], board.sums[ledger.leader]
    charge(ledger, SELECTION)
    count, total, squares, plain_squares = 0, 0.0, 0.0, 0.0
    for k in range(len(moved)):
        detail = variables.details[moved[k]]
        change, row = detail.alpha - saved[k], variables.rows[moved[k]]
        if change != 0:
            size = abs(change) * desk.sensitivity[row]
            total += size
            squares += size * size
            plain_squares += change * change
            source = desk.slots[detail.place] if ledger.caching else row
            if count and sources[count - 1] == source:
                count -= 1
                change += weights[count]
            sources[count], weights[count] = source, change
            count += change != 0
    if count:
        kind, columns = jobs.CACHED_PRODUCT, ledger.cache_columns
        if not ledger.caching:
            kind = jobs.PROJECTION if ledger.linear else jobs.PRODUCT
            columns = _list_rows(variables, stale, targets)
        if kind == jobs.PROJECTION:
            direction = board.directions[ledger.leader]
            for feature in range(len(direction)):
                direction[feature] = 0
            add_rows(bench.kernel, sources[:count], weights, direction)
            count, wide = 1, True
        run_job(bench, ledger, kind, wide, (count, columns))
        column, last_row, by_row = -1, -1, ledger.caching and ledger.stored
        for variable in stale:
            row = variables.rows[variable]
            column, last_row = row if by_row else column + (row != last_row), row
            variables.gradient[variable] -= sums[np.uint64(column)]
        ledger.drift += (EPSILON_64 if wide else EPSILON_32) * (1.5 * total + 4 * np.sqrt(squares))
    charge(ledger, GRADIENT_UPDATES)
    return max(squares / np.sqrt(plain_squares), 1e-300) if plain_squares else 0.0
