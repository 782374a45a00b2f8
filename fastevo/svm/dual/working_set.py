"""One round: choose a working set, store its kernel matrix, run SMO on it, and update the gradient.

The constants were tuned on the workloads in `bench/`.
"""

import numpy as np

from fastevo._native.bare import bare_helper, bare_unit, lazy_unit
from fastevo._native.words import reinterpret
from fastevo.svm import costs
from fastevo.svm.dual.gradient import NOISE_FLOOR, update_gradient
from fastevo.svm.dual.job_queue import BLOCK, CACHED_BLOCK, EXACT, NARROW, KernelWorkspace, run_job
from fastevo.svm.dual.kkt import CAN_FALL, CAN_RISE, CHOSEN, FREE, GROUP_SHIFT, add_violators, set_alpha
from fastevo.svm.dual.newton import MAX_FREE, run_newton
from fastevo.svm.dual.row_cache import fill_cache
from fastevo.svm.dual.smo import run_smo
from fastevo.svm.dual.workspace import KERNEL_VALUES, SELECTION, SMO_STEPS, SolverWorkspace, add_phase_time
from fastevo.svm.kernel.precision import EPSILON_32
from fastevo.svm.kernel.tiles import NOT_SYMMETRIC, row_stride

MAX_BLOCK = 1024
# Beside a cache, a working set is held to this size while SMO takes fewer steps on it than half of it. Its matrix would
# otherwise cost more than the steps save.
FIRST_BLOCK_LIMIT = 320
_LEAST_SIZES = (32, 512)  # of a working set, which between these is
_SIZE_PER_ROOT = 3.5  # times the root of the number of active variables, and grows with the free ones
_BLOCK_REDUCTION = 0.25  # A working set is solved until its gap is this share of the active variables',
_WHOLE_REDUCTION = 1e-4  # or this share, if it holds them all.
_MOST_ROUND_STEPS = 2**18
_STEP_OVERHEAD = 256  # A step costs as much as this many more variables would,
_ROUND_OVERHEAD = 200  # and a round as much as this many steps on none,
_ACTIVE_PER_STEP = 8  # and one more for each so many active variables.
_NEWTON_AFTER = (6, 200)  # steps for each free variable, and in all
# When under the first share of a working set changes, and over the second share of those goes to a bound, its members
# are too alike. The next is then chosen from more violators, up to the third share of the active variables.
_FEW_CHANGED = 0.35
_MANY_SATURATED = 0.25
_WIDEST_CHOICE = 0.3
_SPREAD_GROWTH = 1.5
_USEFUL_ERROR = 0.1  # of the gap: an update with a greater error makes no progress


@bare_helper
def _least_size(n_active: int) -> int:
    return min(max(int(_SIZE_PER_ROOT * np.sqrt(n_active)), _LEAST_SIZES[0]), _LEAST_SIZES[1])


@bare_helper
def _working_size(n_active: int, free: int, largest: int, in_place: bool) -> int:
    """A small working set wastes few kernel values, and a large one spreads the cost of a pass over the active
    variables. It grows with the free variables, since those have to settle together.
    """
    size = min(_least_size(n_active) + 3 * free // 2, largest, MAX_BLOCK)
    whole = max(3 * size, costs.ALWAYS_WHOLE) if in_place else min(3 * size // 2, MAX_BLOCK)
    return n_active if n_active <= min(whole, largest) else size


@lazy_unit
def _choose(work: SolverWorkspace, active: np.ndarray, size: int, free: int, newton: bool) -> int:
    """Fill in a working set of up to `size` variables, fewer than are active, and return their number."""
    state, variables, chosen = work.state[0], work.variables, work.chosen
    # The newest free variables of the last round stay: they are the ones that the others push against. Newton's
    # step gains little unless it has all free ones.
    takes_all_free = newton and 8 * free <= 7 * size
    kept = 0
    for variable in active if takes_all_free else chosen[: state.block_size]:
        chosen[kept] = variable
        if variables.status[variable] & FREE == FREE:
            kept += 1
    count = kept
    if not takes_all_free:
        count = min(kept, size * 3 // 4 if state.caching else size // 2)
    for k in range(count):
        chosen[k] = chosen[kept - count + k]
        variables.status[chosen[k]] |= CHOSEN
    if state.caching:  # Each newcomer costs a whole row, whether or not it changes.
        size = min(size, count + _least_size(len(active)) // 2 + free // 4)
    for side in range(2 * state.groups):
        status = (CAN_FALL if side % 2 else CAN_RISE) | (side // 2) << GROUP_SHIFT
        wanted = (size - count) // (2 * state.groups - side)
        count = add_violators(variables, active, status, wanted, state.spread, chosen, count)
    return count


@bare_helper
def _load(kernels: KernelWorkspace, work: SolverWorkspace, chosen: np.ndarray, precision: int) -> bool:
    """Copy the working set's variables, and store its kernel matrix. Returns whether the cache itself is that."""
    state, variables = work.state[0], work.variables
    rows, columns = kernels.queue.rows[state.leader], kernels.queue.columns[state.leader]
    cached = state.caching and precision == NARROW
    in_place = cached and len(chosen) == state.cache_columns
    if not in_place and state.cache_columns > costs.LONG_CACHED_ROW:
        cached = cached and state.seconds_per_value[NARROW] / 2 > costs.SECONDS_PER_GATHERED_VALUE
    for k in range(len(chosen)):
        member, detail = work.members[k], variables.details[chosen[k]]
        member.alpha = work.chosen_saved[k] = detail.alpha
        member.low = detail.low
        member.high = detail.high
        member.group = variables.status[chosen[k]] >> GROUP_SHIFT & 1
        # Only differences matter, and near zero float32 keeps them best.
        member.gradient = variables.gradient[chosen[k]] - variables.extents[member.group].level
        if cached:
            rows[k] = work.slots[detail.place]
            columns[k] = detail.place
            in_place = in_place and rows[k] == k and columns[k] == k
        else:
            rows[k] = columns[k] = variables.rows[chosen[k]]
    if not in_place:
        symmetry = 0 if state.symmetric else NOT_SYMMETRIC
        run_job(kernels, state, CACHED_BLOCK if cached else BLOCK, precision, len(chosen), (0, len(chosen)), symmetry)
    return in_place


@bare_helper
def _keep(work: SolverWorkspace, chosen: np.ndarray, n_active: int, steps: int) -> None:
    """Copy the multipliers back, and learn from how many changed."""
    state = work.state[0]
    changed = saturated = 0
    for k in range(len(chosen)):
        member = work.members[k]
        set_alpha(work.variables, chosen[k], member.alpha, member.group)
        if member.alpha != work.chosen_saved[k]:
            changed += 1
            if member.alpha == member.low + member.high:
                saturated += 1
    if changed < _FEW_CHANGED * len(chosen) and saturated > _MANY_SATURATED * changed and not state.caching:
        state.spread = min(state.spread * _SPREAD_GROWTH, 1 + _WIDEST_CHOICE * n_active / len(chosen))
    else:
        state.spread = max(state.spread / _SPREAD_GROWTH, 1.0)
    if 2 * steps > state.block_limit:
        state.block_limit = min(state.block_limit * 5 // 4, MAX_BLOCK)
    else:
        state.block_limit = max(state.block_limit * 9 // 10, FIRST_BLOCK_LIMIT)


@bare_helper
def _is_newtons_turn(work: SolverWorkspace, free: int, size: int, newton_size: int) -> bool:
    """It comes when SMO has had many steps for each free variable, and has taken longer than Newton's step will."""
    state = work.state[0]
    if free > MAX_FREE or state.steps_since_newton <= _NEWTON_AFTER[0] * free + _NEWTON_AFTER[1]:
        return False
    smo_seconds = state.steps_since_newton * (costs.SECONDS_PER_SMO_STEP + costs.SECONDS_PER_SMO_VARIABLE * size)
    block_seconds = newton_size * newton_size / 2 * state.seconds_per_value[EXACT]
    return smo_seconds > free * free * free * costs.SECONDS_PER_CUBED_FREE + block_seconds


@bare_unit
def _solve_narrowly(work: SolverWorkspace, matrix: np.ndarray, members: np.ndarray, goal: float, max_steps: int) -> int:
    vectors = reinterpret(work.smo_vectors, matrix)
    return run_smo(matrix, row_stride(len(members)), vectors, members, work.state[0].groups, goal, max_steps)


@lazy_unit
def _solve_exactly(
    work: SolverWorkspace, matrix: np.ndarray, members: np.ndarray, newton: bool, goal: float, max_steps: int
) -> int:
    state, stride = work.state[0], row_stride(len(members))
    if newton:
        run_newton(work.newton, matrix, stride, members, work.chosen_saved)
        state.steps_since_newton = 0
    return run_smo(matrix, stride, work.smo_vectors, members, state.groups, goal, max_steps)


@bare_unit
def run_round(kernels: KernelWorkspace, work: SolverWorkspace, active: np.ndarray, goal: float) -> bool:
    """Bring the active variables closer to a gap of `goal`. Returns whether the precision in use was up to it."""
    state, extents, n_active = work.state[0], work.variables.extents, len(active)
    free = extents[0].free + (extents[1].free if state.groups == 2 else 0)
    # A cache with a column for each variable can serve as their matrix, which saves gathering one.
    size = _working_size(n_active, free, state.usual_block, state.caching and n_active == state.cache_columns)
    if state.caching and size < n_active:
        size = min(size, state.block_limit)
    newton_size = _working_size(n_active, free, state.max_block, False)
    newton = _is_newtons_turn(work, free, size, newton_size)
    precision = EXACT if newton else state.precision
    if newton:
        size = newton_size
    if size < n_active:
        size = _choose(work, active, size, free, newton)
    else:
        for k in range(size):
            work.chosen[k] = active[k]
    state.block_size = size
    chosen, members = work.chosen[:size], work.members[:size]
    add_phase_time(state, SELECTION)

    state.caching = state.caching and fill_cache(kernels, work, active, chosen)
    in_place = _load(kernels, work, chosen, precision)
    add_phase_time(state, KERNEL_VALUES)

    goal = max(goal, _WHOLE_REDUCTION * state.gap) if size == n_active else max(goal / 2, _BLOCK_REDUCTION * state.gap)
    # The steps may take about as long as the round's other work, and then shrinking gets its turn.
    max_steps = 4 * size + 3 * size * n_active // (_STEP_OVERHEAD + size)
    max_steps = min(max_steps, _MOST_ROUND_STEPS, state.max_steps - state.steps)
    block = kernels.queue.blocks[state.leader]
    if precision == EXACT:
        steps = _solve_exactly(work, block, members, newton, goal, max_steps)
    else:
        matrix = kernels.queue.caches[state.leader] if in_place else reinterpret(block, np.float32)
        steps = _solve_narrowly(work, matrix, members, goal, max_steps)
    _keep(work, chosen, n_active, steps)
    state.steps += steps
    state.steps_since_newton += steps
    state.rounds += 1
    state.work_since_progress += steps * (_STEP_OVERHEAD + size) // _STEP_OVERHEAD
    state.work_since_progress += _ROUND_OVERHEAD + n_active // _ACTIVE_PER_STEP
    add_phase_time(state, SMO_STEPS)

    error = update_gradient(kernels, work, chosen, work.chosen_saved, active)
    state.gap_noise_floor = np.hypot(state.gap_noise_floor, NOISE_FLOOR * error)
    return error > 0 and (state.precision == EXACT or EPSILON_32 * error < _USEFUL_ERROR * state.gap)
