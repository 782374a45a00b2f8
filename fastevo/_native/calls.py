"""Calls that skip Numba's dispatcher: to compiled code by its address, and from compiled code to Python."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastevo._native.jit import c_call

VECTOR = types.float64[::1]
_INT = ir.IntType(32)
_FLOAT64 = np.dtype(np.float64).num


def resolve(function: Any, *kinds: Any) -> tuple[Any, int]:
    """A jitted function's entry point and address for these types of argument, compiled if need be."""
    if kinds not in function.overloads:
        function.compile(kinds)
    compiled = function.overloads[kinds]
    return compiled.entry_point, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _caller(result: Any) -> Any:
    """Compiled `call(address, arguments)`, for a function that returns `result`. Exceptions propagate."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, tuple(signature.args[1])
        function = builder.inttoptr(values[0], convention.get_function_type(result, kinds).as_pointer())
        arguments = cgutils.unpack_tuple(builder, values[1])
        status, value = convention.call_function(builder, function, result, kinds, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda context, address, arguments: (result(address, arguments), generate))


call_for_float = _caller(types.float64)
call_for_int = _caller(types.int64)


@intrinsic
def call_python(typing: Any, fun: Any, x: Any, convert: Any) -> Any:
    """`fun(x.copy())`, through `convert` unless it is a float. Each function is given by its `id`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python, vector = context.get_python_api(builder), context.make_array(VECTOR)
        fun, convert = (builder.inttoptr(address, python.pyobj) for address in values[::2])

        def checked(result: Any) -> Any:
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                context.call_conv.return_exc(builder)
            return result

        def call(function: Any, spent: Any) -> Any:
            result = c_call(builder, python.pyobj, "PyObject_CallOneArg", function, spent)
            python.decref(spent)
            return checked(result)

        # Making the array here takes half as long as `copy` does.
        x, copy, null = vector(context, builder, values[1]), vector(context, builder), cgutils.voidptr_t(None)
        shape = builder.bitcast(cgutils.alloca_once_value(builder, x.nitems), null.type)
        array = c_call(builder, python.pyobj, "numba_ndarray_new", _INT(1), shape, null, null, _INT(_FLOAT64), _INT(8))
        c_call(builder, _INT, "numba_adapt_ndarray", checked(array), builder.bitcast(copy._getpointer(), null.type))
        cgutils.raw_memcpy(builder, copy.data, x.data, x.nitems, 8)

        result = call(fun, array)
        slot = cgutils.alloca_once_value(builder, result)
        is_float = c_call(
            builder, _INT, "PyType_IsSubtype", python.get_type(result), python.get_c_object("PyFloat_Type")
        )
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", is_float, _INT(0))):
            builder.store(call(convert, result), slot)
        value = python.float_as_double(builder.load(slot))
        python.decref(builder.load(slot))
        return value

    return types.float64(fun, VECTOR, convert), generate
