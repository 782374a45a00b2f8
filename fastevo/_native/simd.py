"""`Lanes`: a short vector of floats that compiled code keeps in registers.

These are LLVM's generic vectors, which it maps to whatever the processor has. Writing them out holds a whole
tile of sums in registers, leaves no remainder loops, and lets one source serve float32 and float64: lanes take
their width from the array that they are loaded from, and a scalar beside them is cast to it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastevo._native.jit import c_call


def has_feature(name: str) -> bool:
    """Whether the processor that code is compiled for has a feature, by LLVM's name for it."""
    return f"+{name}" in _FEATURES.split(",")


def _vector_bytes() -> tuple[int, int]:
    """The size of one register, and of a panel row: six of those rows must leave registers to spare."""
    if has_feature("avx512f"):
        return 64, 256
    return (32, 64) if has_feature("avx") or has_feature("avx2") else (16, 64)


_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = llvmlite.binding.get_host_cpu_features().flatten()
REGISTER_BYTES, PANEL_BYTES = _vector_bytes()
SQUARE = 8  # `transpose` takes this many rows and columns.
TAG_LIMIT = 4096  # `tagged` can mark this many positions.
_CACHE_LINE = 64  # bytes
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, size_in_bytes: int) -> None:
        self.dtype, self.count = dtype, size_in_bytes * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype}, {self.count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT32(0))
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(_INT32, count), None))


def pick(builder: Any, vector: Any, positions: range) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(positions)), [*positions]))


def _filled(vector_type: Any, value: float) -> Any:
    return ir.Constant(vector_type, [value] * vector_type.count)


def _bits(vector_type: Any) -> Any:
    return ir.VectorType(ir.IntType(32 if vector_type.element == ir.FloatType() else 64), vector_type.count)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _elementwise(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Give `function` a meaning for lanes, with lanes or a scalar as the other operand."""

    @type_callable(function)
    def result_type(_: Any) -> Callable[..., Any]:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Lanes)), None)

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    @lower_builtin(function, types.Number, Lanes)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.return_type
        operands = [
            value if kind == lanes else broadcast(builder, context.cast(builder, value, kind, lanes.dtype), lanes.count)
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *operands)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # Fusing a multiply with an add is the only liberty allowed, so sums keep their order.
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


def maximum(left: Any, right: Any) -> Any:
    """The larger value in each lane."""
    raise NotImplementedError("only compiled code has lanes")


def minimum(left: Any, right: Any) -> Any:
    """The smaller value in each lane."""
    raise NotImplementedError("only compiled code has lanes")


_add, _subtract, _multiply = _arithmetic("fadd"), _arithmetic("fsub"), _arithmetic("fmul")
_elementwise(operator.add, _add)
_elementwise(operator.sub, _subtract)
_elementwise(operator.mul, _multiply)
_elementwise(operator.truediv, _arithmetic("fdiv"))
_elementwise(maximum, _larger)
_elementwise(minimum, _smaller)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: int) -> Any:
    """A pointer to `count` elements of a contiguous array, from a flat offset."""
    fields = context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for index in (offset, builder.add(offset, offset.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    vector = ir.VectorType(context.get_value_type(array_type.dtype), count)
    return builder.bitcast(builder.gep(fields.data, [offset]), vector.as_pointer())


def _loader(size_in_bytes: Callable[[int], int]) -> Any:
    """`size_in_bytes` gets the size of an element."""

    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        lanes = Lanes(array.dtype, size_in_bytes(array.dtype.bitwidth // 8))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, array, values[0], values[1], lanes.count), align=1)

        return lanes(array, types.intp), emit

    return load


load = _loader(lambda _: REGISTER_BYTES)
load_panel = _loader(lambda _: PANEL_BYTES)
load_eight = _loader(lambda size: SQUARE * size)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """SQUARE lanes, of which only the first `count` are read. Any others are zero."""
    bits = array.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(array.dtype), SQUARE)
        positions = ir.Constant(ir.VectorType(ir.IntType(64), SQUARE), [*range(SQUARE)])
        wanted = builder.icmp_signed("<", positions, broadcast(builder, values[2], SQUARE))
        address = builder.bitcast(_address(context, builder, array, values[0], values[1], 1), vector.as_pointer())
        name = f"llvm.masked.load.v{SQUARE}{'f' if isinstance(array.dtype, types.Float) else 'i'}{bits}.p0"
        return c_call(builder, vector, name, address, _INT32(1), wanted, ir.Constant(vector, None))

    return Lanes(array.dtype, SQUARE * bits // 8)(array, types.intp, types.int64), emit


@intrinsic
def to_float64(_: Any, lanes: Any) -> Any:
    """Lanes of any float or integer type, as float64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), lanes.count)
        if isinstance(lanes.dtype, types.Float):
            return builder.fpext(values[0], vector)
        return (builder.sitofp if lanes.dtype.signed else builder.uitofp)(values[0], vector)

    return Lanes(types.float64, 8 * lanes.count)(lanes), emit


@intrinsic
def transpose(_: Any, source: Any, starts: Any, shift: Any, out: Any, offset: Any, stride: Any) -> Any:
    """Copy `source[starts[r] + shift + c]` to `out[offset + c * stride + r]`, for r and c below SQUARE."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first_start = context.make_array(starts)(context, builder, values[1]).data
        places = [builder.add(builder.load(cgutils.gep(builder, first_start, r)), values[2]) for r in range(SQUARE)]
        rows = [builder.load(_address(context, builder, source, values[0], at, SQUARE), align=4) for at in places]
        # Interleaving the upper half of the rows with the lower, three times over, transposes eight.
        halves = [[k // 2 + k % 2 * SQUARE + half for k in range(SQUARE)] for half in (0, SQUARE // 2)]
        for _ in range(3):
            rows = [
                builder.shuffle_vector(upper, lower, ir.Constant(ir.VectorType(_INT32, SQUARE), half))
                for upper, lower in zip(rows, rows[SQUARE // 2 :], strict=False)
                for half in halves
            ]
        for c, row in enumerate(rows):
            start = builder.add(values[4], builder.mul(values[5], values[5].type(c)))
            builder.store(row, _address(context, builder, out, values[3], start, SQUARE), align=4)

    return types.none(source, starts, types.intp, out, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write lanes to a stretch of an array, rounding them if that is narrower."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = builder.fptrunc(values[2], ir.VectorType(context.get_value_type(array.dtype), lanes.count))
        builder.store(stored, _address(context, builder, array, values[0], values[1], lanes.count), align=4)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def add_to(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Add lanes of either width to a stretch of a float64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], lanes.count)
        held = builder.load(address, align=4)
        builder.store(_add(builder, held, builder.fpext(values[2], held.type)), address, align=4)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element into the processor's cache. Any offset is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        c_call(builder, ir.VoidType(), "llvm.prefetch.p0", pointer, _INT32(0), _INT32(2), _INT32(1))

    return types.none(array, types.intp), emit


@intrinsic
def full_like(_: Any, lanes: Any, value: Any) -> Any:
    return lanes(lanes, lanes.dtype), lambda _, builder, __, values: broadcast(builder, values[1], lanes.count)


@intrinsic
def tiny_like(_: Any, lanes: Any) -> Any:
    """Lanes of the smallest normal number."""
    tiny = float(np.finfo(str(lanes.dtype)).tiny)
    return lanes(lanes), lambda _, builder, __, values: _filled(values[0].type, tiny)


@intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    name = f"llvm.fabs.v{lanes.count}f{lanes.dtype.bitwidth}"
    return lanes(lanes), lambda _, builder, __, values: c_call(builder, values[0].type, name, values[0])


@intrinsic
def width(_: Any, lanes: Any) -> Any:
    """The number of lanes, as a constant."""
    return types.intp(lanes), lambda context, *_: context.get_constant(types.intp, lanes.count)


@intrinsic
def float_limits(_: Any, array: Any) -> Any:
    """For an array's float type: a huge number that can be added to itself, and the machine epsilon."""
    info, pair = np.finfo(str(array.dtype)), types.UniTuple(array.dtype, 2)
    limits = float(info.max / 4), float(info.eps)
    return pair(array), lambda context, builder, *_: context.get_constant_generic(builder, pair, limits)


def _reducer(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            while half := vector.type.count // 2:
                vector = combine(builder, *(pick(builder, vector, range(k, k + half)) for k in (0, half)))
            return builder.extract_element(vector, _INT32(0))

        return lanes.dtype(lanes), emit

    return reduce


largest = _reducer(_larger)
smallest = _reducer(_smaller)
lane_sum = _reducer(_add)


@intrinsic
def tagged(_: Any, lanes: Any, offset: Any) -> Any:
    """Overwrite each lane's lowest bits with its position, so that a plain maximum also finds the place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = _bits(values[0].type)
        start = broadcast(builder, builder.trunc(values[1], bits.element), lanes.count)
        positions = builder.add(start, ir.Constant(bits, [*range(lanes.count)]))
        kept = builder.and_(builder.bitcast(values[0], bits), _filled(bits, -TAG_LIMIT))
        return builder.bitcast(builder.or_(kept, positions), values[0].type)

    return lanes(lanes, types.int64), emit


@intrinsic
def tag_of(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(value.bitwidth))
        return builder.zext(builder.and_(bits, bits.type(TAG_LIMIT - 1)), ir.IntType(64))

    return types.int64(value), emit


def by_register(builder: Any, step: Callable[..., Any], *vectors: Any) -> Any:
    """Emit `step` for each register's worth of the 32-bit `vectors`, and join the results."""
    size = REGISTER_BYTES // 4
    registers = [range(start, start + size) for start in range(0, vectors[0].type.count, size)]
    parts = [step(*(pick(builder, vector, register) for vector in vectors)) for register in registers]
    while len(parts) > 1:
        size *= 2
        joined = ir.Constant(ir.VectorType(_INT32, size), [*range(size)])
        parts = [builder.shuffle_vector(*parts[k : k + 2], joined) for k in range(0, len(parts), 2)]
    return parts[0]


def _exp2_coefficients(bitwidth: int, least: float) -> list[float]:
    """A polynomial for 2**r from `least` to `least + 1` that is exactly 1 at 0, highest power first."""
    if bitwidth == 64:
        return [math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1)]
    nodes = least + (np.polynomial.chebyshev.chebpts1(16) + 1) / 2
    weights = np.abs(nodes) / np.exp2(nodes)
    return [*np.polyfit(nodes, np.expm1(nodes * math.log(2)) / nodes, 4, w=weights).tolist(), 1.0]


def _polynomial(builder: Any, coefficients: list[float], x: Any) -> Any:
    value, *others = (_filled(x.type, coefficient) for coefficient in coefficients)
    for coefficient in others:
        value = _add(builder, _multiply(builder, value, x), coefficient)
    return value


def _exp2_generic(builder: Any, exponent: Any, bitwidth: int) -> Any:
    bits, fraction_bits = _bits(exponent.type), 23 if bitwidth == 32 else 52
    # Adding this constant rounds to a whole number and leaves it in the lowest bits.
    shift = _filled(exponent.type, 1.5 * 2.0**fraction_bits)
    whole = _add(builder, exponent, shift)
    remainder = _subtract(builder, exponent, _subtract(builder, whole, shift))
    power = _polynomial(builder, _exp2_coefficients(bitwidth, -0.5), remainder)
    scale = builder.shl(builder.bitcast(whole, bits), _filled(bits, fraction_bits))
    return builder.bitcast(builder.add(builder.bitcast(power, bits), scale), exponent.type)


def _exp2_avx512(builder: Any, exponent: Any) -> Any:
    """Of one register of float32. One instruction gives `x - floor(x)`, and one multiplies by `2 ** floor(x)`."""
    downwards, unmasked = _INT32(9), (exponent, ir.IntType(16)(-1), _INT32(4))
    remainder = c_call(builder, exponent.type, "llvm.x86.avx512.mask.reduce.ps.512", exponent, downwards, *unmasked)
    power = _polynomial(builder, _exp2_coefficients(32, 0.0), remainder)
    return c_call(builder, exponent.type, "llvm.x86.avx512.mask.scalef.ps.512", power, exponent, *unmasked)


@intrinsic
def exp2(_: Any, lanes: Any) -> Any:
    """2**x for x up to 100, within three units in the last place. It levels off before turning subnormal."""
    bitwidth = lanes.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        exponent = _larger(builder, _filled(values[0].type, -80.0 if bitwidth == 32 else -900.0), values[0])
        if bitwidth == 32 and has_feature("avx512dq") and lanes.count % 16 == 0:
            return by_register(builder, lambda part: _exp2_avx512(builder, part), exponent)
        return _exp2_generic(builder, exponent, bitwidth)

    return lanes(lanes), emit


def aligned_empty(size: int, dtype: Any = np.float64) -> np.ndarray:
    """`size` values that start on a cache line, where loading lanes is fastest."""
    size_in_bytes = size * np.dtype(dtype).itemsize
    memory = np.empty(size_in_bytes + _CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[start : start + size_in_bytes].view(dtype)
