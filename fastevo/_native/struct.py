"""Mutable state that Python and compiled code share, laid out in one flat array.

Compiled code receives a `Struct` as a single pointer. A named tuple of the same arrays would cost
microseconds a call, which is more than a whole generation takes in ten variables.
"""

import ctypes
import inspect
import math
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate

from fastevo._native.cache import source_digest
from fastevo._native.jit import OPTIONS
from fastevo._stored import Schema, State

_WORD = ir.IntType(64)
_WORD_BYTES = 8
_LINE = 8  # words in a cache line, on which every array starts


class Scalar[Number: (int, float)]:
    """A field that holds one `int` or `float`."""

    slot: int
    scratch = False

    def __init__(self, kind: type[Number]) -> None:
        self.is_real = kind is float
        self.type = types.float64 if self.is_real else types.int64

    def as_property(self) -> property:
        """The interpreter inlines a property's getter, which makes it twice as fast as a descriptor of our own."""
        view, slot = int(self.is_real), self.slot

        def read(struct: Struct) -> Number:
            return struct._words[view][slot]

        def write(struct: Struct, value: Number) -> None:
            struct._words[view][slot] = value

        return property(read, write)

    if TYPE_CHECKING:

        def __get__(self, struct: Struct, owner: type) -> Number: ...
        def __set__(self, struct: Struct, value: Number) -> None: ...


class Array:
    """A field that holds an array, whose extents are the values of the named integer fields.

    A `scratch` array holds nothing from one generation to the next, and is not stored.
    """

    slot: int

    def __init__(self, *extents: str, kind: type = float, scratch: bool = False) -> None:
        self.extents = extents
        self.scratch = scratch
        self.dtype = np.dtype(np.float64 if kind is float else np.int64)
        self.type = types.Array(types.float64 if kind is float else types.int64, len(extents), "C")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, struct: Struct, owner: type) -> np.ndarray:
        shape, offset = struct._places[self.name]
        view = struct.__dict__[self.name] = np.ndarray(shape, self.dtype, struct._buffer, offset)
        return view


class Struct:
    """Named fields, zero at first. The keywords give the extents, which never change afterwards."""

    fields: ClassVar[dict[str, Any]] = {}
    schema: ClassVar[Schema]  # of a struct that is stored
    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        own = {name: field for name, field in vars(cls).items() if isinstance(field, Scalar | Array)}
        for slot, (name, field) in enumerate(own.items(), len(cls.fields)):
            field.slot = slot
            if isinstance(field, Scalar):
                setattr(cls, name, field.as_property())
        cls.fields = cls.fields | own
        cls._numba_type_ = StructType(cls)
        if hasattr(cls, "schema"):
            lasting = {name for name, field in cls.fields.items() if not field.scratch}
            if differing := sorted(lasting ^ set(cls.schema.attributes.values())):
                raise TypeError(f"The fields and the schema of {cls.__name__} differ in {', '.join(differing)}.")

    def __init__(self, **extents: int) -> None:
        cls: Any = type(self)
        self._allocate(*_layout(cls, **extents))

    def _allocate(self, header: np.ndarray, places: dict[str, Any], words: int) -> None:
        memory = np.zeros(words + _LINE, np.int64)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
        # Vector loops may peel by alignment, so a fixed alignment also keeps sums reproducible.
        padding = -start // _WORD_BYTES % _LINE
        self._buffer = memory[padding : padding + words]
        self._address = start + _WORD_BYTES * padding
        self._places = places
        self._buffer[: len(header)] = header
        integers = self._buffer.data
        # The same words as integers and as floats. A field picks its view by `is_real`, which is quicker than a branch.
        self._words: Any = integers, integers.cast("B").cast("d")

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin._allocate(self._buffer, self._places, len(self._buffer))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        # A struct holds its own address, so copying its attributes would alias the original's memory.
        return self.from_state, (self.state(),)

    def assign(self, values: Mapping[str, Any]) -> None:
        """Copy numbers and arrays into the fields of the same names."""
        for name, value in values.items():
            field = self.fields[name]
            if type(field) is Array:
                getattr(self, name)[...] = value
            else:
                self._words[field.is_real][field.slot] = value

    def state(self) -> State:
        """The fields as plain numbers and copies of arrays, under the keys of `schema`."""
        return self.schema.dump(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The inverse of `state`."""
        values = cls.schema.read(state, cls.__name__.lower())
        arrays = {name: field for name, field in cls.fields.items() if isinstance(field, Array)}
        for name, field in arrays.items():
            if name in values and np.shape(values[name]) != tuple(values[extent] for extent in field.extents):
                raise ValueError(f"The stored array {name!r} has the wrong shape.")
        struct = cls(**{extent: values[extent] for field in arrays.values() for extent in field.extents})
        struct.assign(values)
        return struct


@lru_cache(maxsize=256)
def _layout(cls: Any, **extents: int) -> tuple[np.ndarray, dict[str, Any], int]:
    """The header (a word a field: its value, or its array's offset), each array's place, and the length."""
    words = len(cls.fields)
    header = np.zeros(words, np.int64)
    places = {}
    for name, field in cls.fields.items():
        if isinstance(field, Array):
            shape = tuple(extents[extent] for extent in field.extents)
            words += -words % _LINE
            header[field.slot] = words
            places[name] = (shape, _WORD_BYTES * words)
            words += math.prod(shape)
        else:
            header[field.slot] = extents.get(name, 0)
    return header, places, words


def virtual[Method: Callable[..., Any]](method: Method) -> Method:
    """Let compiled code call this method. The override of the struct's class is chosen when compiling."""

    @wraps(method)
    def choose(struct: StructType, *_: Any) -> Any:
        return getattr(struct.cls, method.__name__)

    extending.overload_method(StructType, method.__name__, jit_options=OPTIONS, strict=False)(choose)
    return method


class StructType(types.Type):
    """Numba's type for a struct. The digest in its name keeps cached code from outliving the class."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        super().__init__(f"{cls.__name__}_{source_digest(Path(inspect.getfile(cls)))}")


@extending.register_model(StructType)
class _Pointer(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, struct: StructType) -> None:
        super().__init__(manager, struct, _WORD.as_pointer())


@extending.unbox(StructType)
def _unbox(struct: StructType, instance: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(instance, "_address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return extending.NativeValue(unboxer.builder.bitcast(pointer, _WORD.as_pointer()))


@extending.infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.cls.fields[name].type if name in struct.cls.fields else None


def _word(builder: Any, base: Any, index: Any, element: Any = _WORD) -> Any:
    return builder.bitcast(builder.gep(base, [index]), element.as_pointer())


@lower_getattr_generic(StructType)
def _load(context: Any, builder: Any, struct: StructType, base: Any, name: str) -> Any:
    fields = struct.cls.fields
    field = fields[name]
    if isinstance(field, Scalar):
        return builder.load(_word(builder, base, _WORD(field.slot), context.get_value_type(field.type)))
    offset, *shape = (builder.load(_word(builder, base, _WORD(fields[n].slot))) for n in (name, *field.extents))
    strides = [_WORD(_WORD_BYTES)]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    data = _word(builder, base, offset, context.get_value_type(field.type.dtype))
    array = context.make_array(field.type)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=_WORD(_WORD_BYTES), meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StructType)
def _store(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field = signature.args[0].cls.fields[name]
    value = context.cast(builder, arguments[1], signature.args[1], field.type)
    builder.store(value, _word(builder, arguments[0], _WORD(field.slot), value.type))
