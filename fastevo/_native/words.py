"""Memory seen as another type, and integers that travel in lanes of float32.

A 32-bit *word* holds one float32, two int16 or four bytes. Loads, stores and shuffles leave its bits alone, so one
loop serves them all, and only its `Term` differs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, register_model, typeof_impl
from numba.np.arrayobj import populate_array

from fastevo._native.jit import c_call
from fastevo._native.simd import REGISTER_BYTES, broadcast, by_register, has_feature, pick

HAS_BYTE_PRODUCTS = has_feature("avx512vnni" if REGISTER_BYTES == 64 else "avxvnni")
BYTE_SHIFT = 128  # `add_byte_products` takes this from each byte of its lanes.
_INT32 = ir.IntType(32)


@intrinsic
def reinterpret(_: Any, array: Any, like: Any) -> Any:
    """A flat array's memory, as elements of a NumPy scalar type or of another array's."""
    viewed = types.Array(like.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        result = context.make_array(viewed)(context, builder)
        size = context.get_constant(types.intp, viewed.dtype.bitwidth // 8)
        length = builder.udiv(builder.mul(source.nitems, size.type(array.dtype.bitwidth // 8)), size)
        populate_array(result, builder.bitcast(source.data, result.data.type), [length], [size], size, None)
        return result._getvalue()

    return viewed(array, like), emit


@intrinsic
def as_read_only(_: Any, array: Any) -> Any:
    """The array with a read-only one's type, so that code compiled for those serves it too."""
    return array.copy(readonly=True)(array), lambda _, __, ___, values: values[0]


@dataclass(frozen=True)
class Term:
    """A compiled function `add(total, lanes, scalar)` as an argument. A loop is compiled for each, with it inlined."""

    add: Callable[..., Any]


class _TermType(types.Dummy):
    def __init__(self, add: Callable[..., Any]) -> None:
        self.add = add
        super().__init__(f"Term({add.__module__}.{add.__qualname__})")


register_model(_TermType)(models.OpaqueModel)
typeof_impl.register(Term)(lambda term, _: _TermType(term.add))


@intrinsic
def add_term(typing: Any, term: Any, total: Any, lanes: Any, scalar: Any) -> Any:
    """`term.add(total, lanes, scalar)`."""
    function = typing.resolve_value_type(term.add)
    call = typing.resolve_function_type(function, (total, lanes, scalar), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_function(function, call)(builder, values[1:])

    return total(term, total, lanes, scalar), emit


def _word_adder(step: Callable[..., Any]) -> Any:
    """An intrinsic that applies `step(builder, total, x, z)` to each register's worth of words, as int32."""

    @intrinsic
    def add(_: Any, total: Any, lanes: Any, word: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            totals, xs = (builder.bitcast(value, ir.VectorType(_INT32, lanes.count)) for value in values[:2])
            z = broadcast(builder, builder.bitcast(values[2], _INT32), REGISTER_BYTES // 4)
            sums = by_register(builder, lambda total, x: step(builder, total, x, z), totals, xs)
            return builder.bitcast(sums, values[0].type)

        return total(total, lanes, word), emit

    return add


def _products_by_word(builder: Any, total: Any, x: Any, z: Any, parts: int, extend_z: Any) -> Any:
    """The generic step. For int16, LLVM finds the processor's pairwise multiply-add in it."""
    count = parts * total.type.count
    narrow, wide = ir.VectorType(ir.IntType(32 // parts), count), ir.VectorType(_INT32, count)
    products = builder.mul(builder.sext(builder.bitcast(x, narrow), wide), extend_z(builder.bitcast(z, narrow), wide))
    sums = pick(builder, products, range(0, count, parts))
    for part in range(1, parts):
        sums = builder.add(sums, pick(builder, products, range(part, count, parts)))
    return builder.add(total, sums)


def _int16_step(builder: Any, total: Any, x: Any, z: Any) -> Any:
    return _products_by_word(builder, total, x, z, 2, builder.sext)


def _byte_step(builder: Any, total: Any, x: Any, z: Any) -> Any:
    # Flipping a byte's top bit and reading it as signed takes 128 from it.
    shifted = builder.xor(x, ir.Constant(x.type, [0x80808080] * x.type.count))
    if HAS_BYTE_PRODUCTS:
        return c_call(builder, total.type, f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}", total, z, shifted)
    return _products_by_word(builder, total, shifted, z, 4, builder.zext)


# Both take `(total, lanes, word)`, and add the dot product of each lane's integers with the word's, modulo 2**32.
add_int16_products = _word_adder(_int16_step)
add_byte_products = _word_adder(_byte_step)


@intrinsic
def int32_to_float(_: Any, lanes: Any) -> Any:
    """The values of words that hold one int32 each."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], ir.VectorType(_INT32, lanes.count)), values[0].type)

    return lanes(lanes), emit
