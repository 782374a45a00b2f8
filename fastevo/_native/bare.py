"""Decorators for compiled code that allocates nothing, built to compile quickly.

It takes named tuples by reference, where Numba would spell out every field of every array in each call. It counts no
references, which keeps threads from fighting over the counters of shared arrays.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any, cast

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils, compiler, types
from numba.core.imputils import lower_cast, lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.core.typed_passes import InlineOverloads, IRLegalization
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin, models, register_model, type_callable

from fastevo._native.dispatch import CachedDispatcher, Variant, declare_unit, expect
from fastevo._native.jit import FLAGS, EntryLibrary, HelperLibrary, pipeline

_FLAGS = {**FLAGS, "_nrt": False, "no_rewrites": True}
# There is nothing to inline, and no variable needs deleting, which is the last one's main work.
_NEEDLESS_PASSES = (InlineClosureLikes, InlineOverloads, IRLegalization)
_WORD_BYTES = 8
_UNIT_RESULTS = {None: types.none, bool: types.boolean, int: types.int64, float: types.float64}


class _Reference(types.Type):
    """The address of a named tuple, whose fields can be read."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if other == self.target else None

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return f"Reference{zlib.crc32(self.name.encode())}", ()


def _passed_as(kind: Any) -> Any:
    return _Reference(kind) if isinstance(kind, types.NamedTuple) else types.unliteral(kind)


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, cgutils.voidptr_t)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return _passed_as(reference.target[reference.target.fields.index(name)])


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    layout = context.get_value_type(reference.target)
    index = reference.target.fields.index(name)
    field = builder.gep(address, [context.get_constant(types.intp, _offsets(context, layout)[index])], inbounds=True)
    if isinstance(reference.target[index], types.NamedTuple):
        return field
    return builder.load(builder.bitcast(field, layout.elements[index].as_pointer()))


@functools.cache
def _offsets(context: Any, layout: Any) -> list[int]:
    return [layout.get_element_offset(context.target_data, index) for index in range(len(layout.elements))]


@lower_cast(types.NamedTuple, _Reference)
def _take_address(context: Any, builder: Any, source: Any, reference: _Reference, value: Any) -> Any:
    return builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)


class _MarksReferences(EntryLibrary):
    """Nothing writes to a tuple, so this tells LLVM that loops may keep its fields in registers."""

    def add_ir_module(self, module: ir.Module) -> None:
        context = cpu_target.target_context
        sizes = {
            f"arg.{name}": context.get_abi_sizeof(context.get_value_type(kind.target))
            for name, kind in zip(self.function.__code__.co_varnames, self.kinds, strict=False)
            if isinstance(kind, _Reference)
        }
        for function in module.functions:
            for argument in function.args:
                if argument.name in sizes:
                    argument.add_attribute("noalias")
                    argument.attributes.dereferenceable = sizes[argument.name]
                    argument.attributes.align = _WORD_BYTES
        super().add_ir_module(module)


class _HelperLibrary(_MarksReferences, HelperLibrary):
    pass


class _EntryLibrary(_MarksReferences):
    """Optimises in one pass. Numba's earlier one serves only to remove reference counting."""

    def _optimize_final_module(self) -> None:
        tuning = llvmlite.binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = True
        # These would only add compile time: the hot loops are written out in vectors.
        tuning.slp_vectorization = False
        tuning.loop_unrolling = False
        passes = llvmlite.binding.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(self._final_module, passes)


class _Typing:
    """Numba's typing context, but it types each kind of call once. Inference asks about every `+` many times."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _call_type(function, tuple(arguments), tuple(dict(keywords).items()))


@functools.cache
def _call_type(function: Any, arguments: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, arguments, dict(keywords))


class _Lean(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        manager.passes = [step for step in manager.passes if step[0] not in _NEEDLESS_PASSES]
        manager.finalize()
        return [manager]


_ENTRY_PIPELINE = pipeline(_EntryLibrary, _Lean)
_HELPER_PIPELINE = pipeline(_HelperLibrary, _Lean)


@functools.cache
def _compile_helper(function: Any, kinds: tuple[Any, ...]) -> Any:
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **_FLAGS})
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    return _HELPER_PIPELINE(_Typing(), cpu_target.target_context, None, kinds, None, flags, {}).compile_extra(function)


def _make_callable(function: Any, signature_for: Callable[[tuple[Any, ...]], Any], emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def signature(_: Any) -> Any:
        return functools.wraps(function)(lambda *kinds: signature_for(tuple(map(_passed_as, kinds))))

    lower_builtin(function, types.VarArg(types.Any))(emit)


def bare_jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    return cast(Function, CachedDispatcher(function, _FLAGS, _ENTRY_PIPELINE))


def bare_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call a function, with positional arguments. To Python it stays a plain function."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = _compile_helper(function, signature.args)
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, signature, values)

    _make_callable(function, lambda kinds: _compile_helper(function, kinds).signature, emit)
    return function


def bare_unit[Function: Callable[..., Any]](function: Function) -> Function:
    """A `bare_helper` that is compiled and cached apart from its callers, so that a spare core can compile it.

    It is never inlined. It must be defined at a module's top level, and annotated to return None, bool, int or float.
    """
    _make_unit(function, is_lazy=False)
    return function


def lazy_unit[Function: Callable[..., Any]](function: Function) -> Function:
    """A `bare_unit` that is compiled only once a call to it is reached, for code that many problems never need."""
    _make_unit(function, is_lazy=True)
    return function


def _make_unit(function: Any, is_lazy: bool) -> None:
    result = function.__annotations__.get("return", "undeclared")
    if result not in _UNIT_RESULTS or function.__qualname__ != function.__name__:
        raise TypeError(f"{function.__qualname__} must be a top-level function that returns None, bool, int or float")
    unit = CachedDispatcher(function, {**_FLAGS, "no_cpython_wrapper": True}, _ENTRY_PIPELINE)
    declare_unit(unit, _UNIT_RESULTS[result], is_lazy)
    # Pickles find it by this name.
    function.unit = unit
    unit.__qualname__ = f"{function.__name__}.unit"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        variant = Variant(unit, signature.args)
        if isinstance(context.active_code_library, EntryLibrary):
            context.active_code_library.units.append(variant)
        expect(variant)
        convention = context.call_conv
        prototype = convention.get_function_type(signature.return_type, signature.args)
        callee = builder.bitcast(_address_of(context, builder, variant), prototype.as_pointer())
        status, value = convention.call_function(builder, callee, signature.return_type, signature.args, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    _make_callable(function, lambda kinds: unit.result(*kinds), emit)


def _address_of(context: Any, builder: Any, variant: Variant) -> Any:
    """Emit code that gives a unit's address. The first time, it takes the GIL and has Python load or compile it."""
    module = builder.module
    slot = cgutils.add_global_variable(module, cgutils.voidptr_t, module.get_unique_name("unit_address"))
    slot.linkage = "internal"
    slot.initializer = cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load_atomic(slot, "acquire", _WORD_BYTES))):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()

        def checked(result: Any) -> Any:
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                python.gil_release(gil)
                context.call_conv.return_exc(builder)
            return result

        resolve = checked(python.unserialize(python.serialize_object(variant.address)))
        address = python.call_function_objargs(resolve, [])
        python.decref(resolve)
        builder.store_atomic(python.long_as_voidptr(checked(address)), slot, "release", _WORD_BYTES)
        python.decref(address)
        python.gil_release(gil)
    return builder.load_atomic(slot, "acquire", _WORD_BYTES)
