"""What things cost, and so how rows are laid out, which kernel values are stored, and how many threads start.

Times were measured on one core with AVX-512, and thresholds tuned on the workloads in `bench/`. Only their ratios
matter. No rule here reads a clock, and only `threads_for` knows the number of threads, so no model depends on either.
"""

import math

import numpy as np

SECONDS_PER_TERM = 1e-11  # one feature's product, in float32
LINK_TERMS = 12  # The link function and the weighting of a value cost as much as this many terms,
LOOKUP_TERMS = 16.0  # reading one from a stored matrix this many,
SPARSE_TERM = 3.5  # and a term of a sparse row,
DIFFERENCE_TERM = 2  # or of a difference.
SPARSE_OVERHEAD = 10  # terms for each value, to fill the panel and for rows of uneven length
INTEGER_OVERHEAD = 8  # and to turn its sum into a float
SECONDS_PER_CACHED_VALUE = 1e-10
SECONDS_PER_GATHERED_VALUE = 2.5e-9  # from cached rows that are too long for the processor's own caches, with
LONG_CACHED_ROW = 2048  # more values than this
SECONDS_PER_WEIGHT = 2e-11  # for each further sum that a kernel value adds to
SECONDS_PER_SCIPY_TERM = 5e-10
SECONDS_PER_PROGRAM = 1e-5
SECONDS_PER_VARIABLE = 2e-7  # of a program, beside its kernel values
SECONDS_PER_SMO_STEP = 4e-8  # and
SECONDS_PER_SMO_VARIABLE = 1.5e-10  # for each in the working set
SECONDS_PER_CUBED_FREE = 1e-10  # of a Newton step
SECONDS_PER_THREAD = 3e-4  # the least work that pays for starting one
SECONDS_PER_SHARED_ITEM = (4e-6, 0.05)  # enough to be worth handing over, yet soon enough over for Ctrl-C
INPUTS_PER_THREAD = 1_500_000  # values, in a pass that memory limits
PARTS_PER_THREAD = 6  # which evens out the work

MODEST_VALUES = 2**23  # A dense copy of fewer costs little memory.
_TINY_VALUES = 4096  # Data this small are dense, whatever they hold.
_SPARSE_BELOW = 0.18  # share of non-zero values under which skipping the zeros pays
_MAY_PACK_ABOVE = 0.12  # share from which dense bytes may beat it all the same
_DENSE_IS_SMALLER = 2 / 3  # share of non-zero values from which a dense copy takes less memory
_LEAST_PACKED_VALUES = 2**17  # Integers would save fewer less than their code takes to load.
_LEAST_GRID_GAIN = 1.2
_LEAST_INT16_GAIN = 1.6  # It also needs a wider check, and some steps after it.
_LARGEST_ROUNDED_GRADIENT_ERROR = 0.05  # With a greater deviation, the check would recompute most gradients.
_LARGEST_UNCHECKED_ERROR = 0.4  # of the tolerance

ALWAYS_WHOLE = 512  # variables: of so few, a step on all costs less than choosing among them
CACHE_ALL_UP_TO = 1536  # rows
LEAST_CACHED_SHARE = 0.2  # of the active rows, for a cache to be worth starting
STORED_SHARE = 0.9  # of `cache_size`, for a whole matrix; the solver keeps the rest
_MOST_REUSES = 5.7  # of a cached value by stages. The cheapest kernels are faster to compute than to read.
# The cost of a value from which storing it pays: in memory that is touched for it, and that is warm already.
_DEAR_IN_FRESH_MEMORY = 2e-9
_DEAR_IN_REUSED_MEMORY = 7e-10
_DEAR_FOR_REPEATED_SOLVES = 3.5e-10
_LEAST_REPEATED_SOLVES = 4
_LEAST_STORED_ROWS = 256
_SECONDS_PER_LOOKUP = 1e-9  # at scattered places
_PANEL_WASTE = 64.0  # rows that a small program seems to have more
# The same for a search. Small programs stay in the processor's cache.
_SMALL_PROGRAM = 1024
_DEAR_FOR_SMALL_SEARCH = 1.2e-9
_DEAR_FOR_SEARCH = 4e-9
_LEAST_SEARCH_USES = 2.0  # in fits of all the rows


def seconds_per_value(terms: float) -> float:
    return (LINK_TERMS + terms) * SECONDS_PER_TERM


def threads_for(seconds: float, allowed: int) -> int:
    return max(min(allowed, int(seconds / SECONDS_PER_THREAD)), 1)


def is_better_sparse(non_zeros: float, size: int) -> bool:
    return size > _TINY_VALUES and non_zeros <= _SPARSE_BELOW * size


def is_better_dense(non_zeros: int, size: int) -> bool:
    """Whether to make a dense copy of sparse input."""
    if size > MODEST_VALUES:
        return non_zeros > _DENSE_IS_SMALLER * size
    return size <= _TINY_VALUES or non_zeros > _MAY_PACK_ABOVE * size


def may_pack(size: int, copied_bytes: int) -> bool:
    """Whether a packed copy, and what was copied already, take no more than the data in float64 would."""
    return size <= MODEST_VALUES or copied_bytes + 4 * size <= 8 * size


def gains_from_integers(shape: tuple[int, int], integer_seconds: float, float_seconds: float, is_exact: bool) -> bool:
    gain = _LEAST_GRID_GAIN if is_exact else _LEAST_INT16_GAIN
    return math.prod(shape) >= _LEAST_PACKED_VALUES and float_seconds >= gain * integer_seconds


def tolerates_rounding(largest_gradient_error: float) -> bool:
    """Whether integers pay, if this is the deviation of a gradient's error with every multiplier at its own."""
    return largest_gradient_error <= _LARGEST_ROUNDED_GRADIENT_ERROR


def avoids_check(n_features: int, variables: int, error_share: float) -> bool:
    """Whether to try float32 with no float64 check, if its errors would take this share of the tolerance.

    With about as many features as rows, most rows become support vectors, and the check would cost more than the rest.
    """
    return 2 * n_features >= variables and error_share <= _LARGEST_UNCHECKED_ERROR


def gains_from_cache(seconds: float, variables: int, programs: int, stages: int) -> bool:
    """Whether to cache rows of values that take `seconds` each."""
    reuses_memory = programs > 2 or variables <= CACHE_ALL_UP_TO
    dear = _DEAR_IN_REUSED_MEMORY if reuses_memory else _DEAR_IN_FRESH_MEMORY
    return variables <= ALWAYS_WHOLE or seconds * min(stages, _MOST_REUSES) > dear


def _fits(n_rows: int, bytes_per_value: int, cache_bytes: float) -> bool:
    return bytes_per_value * n_rows * (n_rows + 80) <= STORED_SHARE * cache_bytes


def stores_for_solves(seconds: float, n_rows: int, sizes: np.ndarray, solves: int, cache_bytes: float) -> bool:
    """Whether to compute the whole matrix once, in float32, for one program that is solved again and again."""
    is_large = len(sizes) == 1 and 2 * sizes[0] > n_rows > _LEAST_STORED_ROWS
    pays = solves >= _LEAST_REPEATED_SOLVES and seconds > _DEAR_FOR_REPEATED_SOLVES
    return bool(is_large and pays and _fits(n_rows, 4, cache_bytes))


def stores_for_programs(
    seconds: tuple[float, float], n_rows: int, sizes: np.ndarray, solves: int, cache_bytes: float
) -> bool:
    """Whether to compute the whole matrix once, in float64, for many small programs that share their rows.

    `seconds` are those of a narrow and of an exact value. Each program would compute its own matrix in the first, and
    about half of it again in the second, in panels that it does not fill.
    """
    narrow, exact = seconds
    own = solves * np.square(sizes + _PANEL_WASTE).sum() / 2 * (narrow + exact / 2)
    lookups = n_rows * n_rows + solves * np.square(sizes, dtype=float).sum()
    shared = n_rows * n_rows / 2 * exact + lookups * _SECONDS_PER_LOOKUP
    return bool(len(sizes) > 1 and shared < own and _fits(n_rows, 8, cache_bytes))


def stores_for_search(seconds: float, n_rows: int, program: int, uses: float, cache_bytes: float) -> bool:
    """Whether to compute the whole matrix once, in float64, for `uses` fits of all the rows."""
    dear = _DEAR_FOR_SMALL_SEARCH if program <= _SMALL_PROGRAM else _DEAR_FOR_SEARCH
    return uses >= _LEAST_SEARCH_USES and seconds > dear and _fits(n_rows, 8, cache_bytes)


def seconds_to_solve(seconds: float, variables: int) -> float:
    """A low guess for one program."""
    return SECONDS_PER_PROGRAM + variables * (SECONDS_PER_VARIABLE + variables * seconds / 2)


def largest_block(allowance: float) -> int:
    """The most variables whose matrix, in float64, takes half of the allowed bytes."""
    return max(math.isqrt(int(allowance / 16)), 64)
