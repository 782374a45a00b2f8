"""One round: choose a working set, store its kernel matrix, run SMO on it, and update the gradient."""

import numpy as np

from fastevo._native.bare import bare_helper
from fastevo.svm.dual import jobs
from fastevo.svm.dual.gradient import fill_cache, update_gradient
from fastevo.svm.dual.jobs import Bench, row_stride
from fastevo.svm.dual.kkt import CAN_FALL, CAN_RISE, CHOSEN, FREE, GROUP_SHIFT, add_violators, set_alpha
from fastevo.svm.dual.newton import MAX_FREE, run_newton
from fastevo.svm.dual.smo import Block, run_smo
from fastevo.svm.dual.workspace import (
    EPSILON_32,
    FLOOR,
    KERNEL_VALUES,
    SELECTION,
    SMO_STEPS,
    Desk,
    charge,
    run_job,
)

MAX_BLOCK = 1024
ALWAYS_WHOLE = 512  # variables: of so few, a step on all costs less than choosing among them
_BLOCK_REDUCTION = 0.25  # A working set is solved until its gap is this share of the active variables'.


@bare_helper
def _least_size(n_active: int) -> int:
    return min(max(int(3.5 * np.sqrt(n_active)), 32), 512)


@bare_helper
def _working_size(n_active: int, free: int, largest: int, in_place: bool) -> int:
    """A small working set wastes few kernel values, and a large one spreads the cost of a pass over the active
    variables. It grows with the free variables, since those have to settle together.
    """
    size = min(_least_size(n_active) + 3 * free // 2, largest, MAX_BLOCK)
    whole = max(3 * size, ALWAYS_WHOLE) if in_place else min(3 * size // 2, MAX_BLOCK)
    return n_active if n_active <= min(whole, largest) else size


@bare_helper
def _choose(desk: Desk, active: np.ndarray, size: int, free: int, newton: bool) -> int:
    """Fill in a working set of up to `size` variables, and return their number."""
    ledger, variables, chosen = desk.ledger[0], desk.variables, desk.chosen
    if size == len(active):
        for k in range(size):
            chosen[k] = active[k]
        return size
    # The newest free variables of the last round stay: they are the ones that the others push against. Newton's
    # step gains little unless it has all free ones.
    kept, everyone = 0, newton and 8 * free <= 7 * size
    for variable in active if everyone else chosen[: ledger.block_size]:
        chosen[kept] = variable
        kept += variables.status[variable] & FREE == FREE
    count = min(kept, free if everyone else size * 3 // 4 if ledger.caching else size // 2)
    for k in range(count):
        chosen[k] = chosen[kept - count + k]
        variables.status[chosen[k]] |= CHOSEN
    if ledger.caching:  # Each newcomer costs a whole row, whether or not it changes.
        size = min(size, count + _least_size(len(active)) // 2 + free // 4)
    for side in range(2 * ledger.groups):
        status = (CAN_FALL if side & 1 else CAN_RISE) | side >> 1 << GROUP_SHIFT
        wanted = (size - count) // (2 * ledger.groups - side)
        count = add_violators(variables, active, status, wanted, ledger.spread, chosen, count)
    return count


@bare_helper
def _load(bench: Bench, desk: Desk, chosen: np.ndarray, wide: bool) -> bool:
    """Copy the working set's variables, and store its kernel matrix. Returns whether the cache itself is that."""
    ledger, variables, board = desk.ledger[0], desk.variables, bench.board
    cached = ledger.caching and not wide
    in_place = cached and len(chosen) == ledger.cache_columns
    for k in range(len(chosen)):
        member, detail, row = desk.members[k], variables.details[chosen[k]], variables.rows[chosen[k]]
        member.alpha = desk.chosen_saved[k] = detail.alpha
        member.low, member.high = detail.low, detail.high
        member.group = variables.status[chosen[k]] >> GROUP_SHIFT & 1
        # Only differences matter, and near zero float32 keeps them best.
        member.gradient = variables.gradient[chosen[k]] - variables.extents[member.group].level
        board.sources[ledger.leader, k] = desk.slots[detail.place] if cached else row
        board.targets[ledger.leader, k] = detail.place if cached else row
        in_place = in_place and desk.slots[detail.place] == detail.place == k
    if not in_place:
        run_job(bench, ledger, jobs.CACHED_BLOCK if cached else jobs.BLOCK, wide, (len(chosen), len(chosen)))
    return in_place


@bare_helper
def _keep(desk: Desk, chosen: np.ndarray, n_active: int) -> None:
    """Copy the multipliers back, and learn from how many changed."""
    ledger, changed, saturated = desk.ledger[0], 0, 0
    for k in range(len(chosen)):
        member = desk.members[k]
        set_alpha(desk.variables, chosen[k], member.alpha, member.group)
        if member.alpha != desk.chosen_saved[k]:
            changed, saturated = changed + 1, saturated + (member.alpha == member.low + member.high)
    # When a few steps to the bounds satisfy the whole set, its members are too alike: choose more widely.
    if changed < 0.35 * len(chosen) and saturated > 0.25 * changed and not ledger.caching:
        ledger.spread = min(ledger.spread * 1.5, 1 + 0.3 * n_active / len(chosen))
    else:
        ledger.spread = max(ledger.spread / 1.5, 1.0)


@bare_helper
def run_round(bench: Bench, desk: Desk, active: np.ndarray, goal: float) -> bool:
    """Bring the active variables closer to a gap of `goal`. Returns whether the precision in use was up to it."""
    ledger, extents = desk.ledger[0], desk.variables.extents
    free = extents[0].free + (extents[1].free if ledger.groups == 2 else 0)
    # A cache with a column for each variable can serve as their matrix, which saves gathering one.
    size = _working_size(len(active), free, ledger.usual_block, ledger.caching and len(active) == ledger.cache_columns)
    newton_size = _working_size(len(active), free, ledger.max_block, False)
    # Newton's turn comes when SMO has had many steps for each free variable, and has taken longer than it will.
    creep_seconds = ledger.creep * (4e-8 + 1.5e-10 * size)
    newton_seconds = free * free * free * 1e-10 + newton_size * newton_size * ledger.seconds_a_value
    newton = free <= MAX_FREE and ledger.creep > 6 * free + 200 and creep_seconds > newton_seconds
    size = ledger.block_size = _choose(desk, active, newton_size if newton else size, free, newton)
    chosen, members = desk.chosen[:size], desk.members[:size]
    charge(ledger, SELECTION)
    ledger.caching = ledger.caching and fill_cache(bench, desk, active, chosen)
    in_place = _load(bench, desk, chosen, ledger.wide or newton)
    charge(ledger, KERNEL_VALUES)

    goal = max(goal, 1e-4 * ledger.gap) if size == len(active) else max(goal / 2, _BLOCK_REDUCTION * ledger.gap)
    # The steps may take about as long as the round's other work, and then shrinking gets its turn.
    max_steps = min(4 * size + 3 * size * len(active) // (256 + size), 2**18, ledger.max_steps - ledger.steps)
    if newton:
        run_newton(desk.face, desk.wide.matrix, row_stride(size), members, desk.chosen_saved)
    if ledger.wide or newton:
        steps = run_smo(desk.wide, row_stride(size), members, ledger.groups, goal, max_steps)
    else:
        narrow = desk.narrow
        matrix = bench.board.caches[ledger.leader] if in_place else narrow.matrix
        block = Block(matrix, narrow.gradient, narrow.diagonal, narrow.barriers)
        steps = run_smo(block, row_stride(size), members, ledger.groups, goal, max_steps)
    _keep(desk, chosen, len(active))
    ledger.creep = steps if newton else ledger.creep + steps
    ledger.steps, ledger.rounds = ledger.steps + steps, ledger.rounds + 1
    ledger.effort += steps * (256 + size) // 256 + 200 + len(active) // 8
    charge(ledger, SMO_STEPS)

    error = update_gradient(bench, desk, chosen, desk.chosen_saved, active, ledger.wide)
    ledger.floor = np.sqrt(ledger.floor * ledger.floor + (FLOOR * error) * (FLOOR * error))
    return error > 0 and (ledger.wide or EPSILON_32 * error < 0.1 * ledger.gap)
