"""Decorators for compiled code that allocates nothing, built to compile quickly.

Numba optimises every function and turns it into machine code, then does both again inside each caller, so a deep call
tree pays for its leaves many times. A `bare_helper` stays unoptimised until the `bare_jit` entry point above it links
it in. It also takes named tuples by reference, where Numba would spell out every field of every array in each call.
Neither counts references, which keeps threads from fighting over the counters of shared arrays.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any, cast

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils, compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.imputils import lower_cast, lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.core.typed_passes import InlineOverloads, IRLegalization
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin, models, register_model, type_callable

from fastevo._native.dispatch import CachedDispatcher
from fastevo._native.jit import OPTIONS

_OPTIONS = {**OPTIONS, "_nrt": False, "no_rewrites": True}
# There is nothing to inline, and no variable needs deleting, which is the last one's main work.
_NEEDLESS_PASSES = (InlineClosureLikes, InlineOverloads, IRLegalization)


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
    layout, index = context.get_value_type(reference.target), reference.target.fields.index(name)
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


class _Library(JITCodeLibrary):
    """Optimises once, as a whole. Numba's two earlier passes serve only to remove reference counting."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvmlite.binding.create_pipeline_tuning_options(speed_level=2)
        # Unrolling would only add compile time: the hot loops are written out in lanes.
        tuning.loop_vectorization, tuning.slp_vectorization, tuning.loop_unrolling = True, False, False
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
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


class _Pipeline(_Lean):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.state.library or _Library(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _UnfinishedLibrary(_Library):
    """Code that is only ever linked into other code. `references` are the sizes of its tuple arguments, by name."""

    references: dict[str, int]

    def add_ir_module(self, module: ir.Module) -> None:
        # Nothing writes to a tuple, so loops may keep its fields in registers.
        for function in module.functions:
            for argument in function.args:
                if size := self.references.get(argument.name):
                    argument.add_attribute("noalias")
                    argument.attributes.dereferenceable, argument.attributes.align = size, 8
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def with_callees(self) -> list[Any]:
        """The linker takes only what is already called for, so every library comes after its callers."""
        return [self, *reversed(dict.fromkeys(reversed(self._linking_libraries)))]


def _compile_helper(function: Any, arguments: tuple[Any, ...]) -> Any:
    context = cpu_target.target_context
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **_OPTIONS})
    flags.no_compile = flags.no_cpython_wrapper = True
    library = _UnfinishedLibrary(context.codegen(), function.__name__)
    library.references = {
        f"arg.{name}": context.get_abi_sizeof(context.get_value_type(kind.target))
        for name, kind in zip(function.__code__.co_varnames, arguments, strict=False)
        if isinstance(kind, _Reference)
    }
    return _Lean(_Typing(), context, library, arguments, None, flags, {}).compile_extra(function)


def bare_jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    return cast(Function, CachedDispatcher(function, _OPTIONS, _Pipeline))


def bare_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call a function, with positional arguments. To Python it stays a plain function."""
    compile_for = functools.cache(lambda *arguments: _compile_helper(function, arguments))

    @type_callable(function)
    def signature(_: Any) -> Any:
        return functools.wraps(function)(lambda *arguments: compile_for(*map(_passed_as, arguments)).signature)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = compile_for(*signature.args)
        context.add_linking_libs(compiled.library.with_callees())
        return context.call_internal(builder, compiled.fndesc, signature, values)

    return function
