"""Short vectors as values in a kernel, for the loops that LLVM vectorises badly or for AVX-512 only.

Arithmetic and comparisons work lane by lane, and keep the lanes' type, where numba would widen to 64 bits. A number
beside a vector is cast to that type. LLVM splits a vector into whatever registers the machine has.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_WORD, _INT32, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
_AHEAD = 2**14  # bytes


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def _intrinsic(typed: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typed)


def _spread(context: Any, builder: Any, value: Any, own: Any, kind: _Vector) -> Any:
    if isinstance(own, _Vector):
        return value
    lane = context.cast(builder, value, own, kind.dtype)
    first = builder.insert_element(context.get_value_type(kind)(ir.Undefined), lane, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, kind.count)(None))


def _compared(symbol: str, builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(symbol, a, b)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)


def _computed(name: str, builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    return getattr(builder, "f" * isinstance(dtype, types.Float) + name)(a, b)


def _chosen(symbol: str, builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    return builder.select(_compared(symbol, builder, dtype, a, b), a, b)


def _define(function: Callable[..., Any], emit: Callable[..., Any], lanes: Any = None) -> None:
    """Teach numba `function(vector, other)`. Its result has the vector's lanes, unless others are given."""

    @type_callable(function)
    def typed(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            fits = isinstance(a, _Vector) and (b == a or isinstance(b, types.Number))
            return _Vector(lanes or a.dtype, a.count) if fits else None

        return typer

    @lower_builtin(function, _Vector, types.Any)
    def lowered(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, other = signature.args
        return emit(builder, kind.dtype, args[0], _spread(context, builder, args[1], other, kind))


for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _define(getattr(operator, _name), partial(_computed, _name))
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), partial(_compared, _symbol), types.boolean)
_define(min, partial(_chosen, "<"))
_define(max, partial(_chosen, ">"))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """Of `array[start]`, which are the first two arguments, and how many values there are from it on."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    start = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(array.data, [start]), builder.sub(builder.extract_value(array.shape, 0), start)


def _move(context: Any, builder: Any, signature: Any, args: Any, *, is_clipped: bool) -> Any:
    """Load a vector or, if that is the third argument, store it. A clipped one goes through the stack."""
    stores = isinstance(signature.args[2], _Vector)
    vector = context.get_value_type(signature.args[2] if stores else signature.return_type)
    address, left = _address(context, builder, signature, args)
    pointer = builder.bitcast(address, vector.as_pointer())
    if not is_clipped:
        return builder.store(args[2], pointer, align=1) if stores else builder.load(pointer, align=1)
    with builder.goto_entry_block():
        spare, chosen = builder.alloca(vector), builder.alloca(pointer.type)
    builder.store(pointer, chosen)
    is_short = builder.icmp_signed("<", left, _WORD(vector.count))
    count = builder.select(builder.icmp_signed("<", left, _WORD(0)), _WORD(0), left)
    size = context.get_abi_sizeof(vector.element)
    with builder.if_then(is_short, likely=False):
        builder.store(args[2] if stores else vector(None), spare)
        cgutils.raw_memcpy(builder, *((address, spare) if stores else (spare, address)), count, size)
        builder.store(spare, chosen)
    pointer = builder.load(chosen)
    return builder.store(args[2], pointer, align=1) if stores else builder.load(pointer, align=1)


@_intrinsic
def load(typing_context: Any, array: Any, start: Any, count: Any) -> Any:
    """A constant `count` of values of a contiguous array, whose memory must hold them all."""
    return _Vector(array.dtype, count.literal_value)(array, start, count), partial(_move, is_clipped=False)


@_intrinsic
def load_clipped(typing_context: Any, array: Any, start: Any, count: Any) -> Any:
    """The same, with zeros beyond the array's end."""
    return _Vector(array.dtype, count.literal_value)(array, start, count), partial(_move, is_clipped=True)


@_intrinsic
def store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write the lanes for which the array has room."""

    def build(context: Any, *arguments: Any) -> Any:
        _move(context, *arguments, is_clipped=True)
        return context.get_dummy_value()

    return (types.none(array, start, vector), build) if array.dtype == vector.dtype else None


@_intrinsic
def prefetch(typing_context: Any, array: Any, start: Any) -> Any:
    """Ask for the 64 values that lie some way past `start`, which need not exist. Branches would stall the stream."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.bitcast(_address(context, builder, signature, args)[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        lines = context.get_abi_sizeof(context.get_data_type(array.dtype))
        # Wide labels are read once, and must not push the narrow ones that are made of them out of the cache.
        locality = _INT32(0 if lines == 8 else 3)
        for line in range(lines):
            builder.call(fetch, [builder.gep(first, [_INT32(_AHEAD + 64 * line)]), _INT32(0), locality, _INT32(1)])

    return types.none(array, start), build


@_intrinsic
def filled(typing_context: Any, value: Any, like: Any, count: Any) -> Any:
    """`count` copies of a number, in the dtype of an array or a vector."""
    kind = _Vector(like.dtype, count.literal_value)
    return kind(value, like, count), lambda context, builder, _, args: _spread(context, builder, args[0], value, kind)


@_intrinsic
def counting(typing_context: Any, first: Any, like: Any, count: Any) -> Any:
    """`first` and the numbers after it, likewise."""
    kind = _Vector(like.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = context.get_value_type(kind)(list(range(kind.count)))
        return _computed("add", builder, kind.dtype, _spread(context, builder, args[0], first, kind), numbers)

    return kind(first, like, count), build


@_intrinsic
def cast(typing_context: Any, vector: Any, like: Any) -> Any:
    """In the dtype of an array or a vector. Floats only become wider floats."""
    old, new = vector.dtype, _Vector(like.dtype, vector.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(old, types.Float):
            return builder.fpext(args[0], context.get_value_type(new))
        widened = builder.sext if old.signed else builder.zext
        resized = widened if new.dtype.bitwidth > old.bitwidth else builder.trunc
        return (builder.sitofp if isinstance(new.dtype, types.Float) else resized)(args[0], context.get_value_type(new))

    return new(vector, like), build


@_intrinsic
def where(typing_context: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Lane by lane. One of the two choices may be a number."""
    kind = chosen if isinstance(chosen, _Vector) else other

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = (_spread(context, builder, *each, kind) for each in zip(args[1:], signature.args[1:], strict=True))
        return builder.select(args[0], *choices)

    return kind(mask, chosen, other), build


@_intrinsic
def to_bits(typing_context: Any, mask: Any) -> Any:
    """An int64 whose bit k is lane k of a comparison."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), _WORD)
        # Empty assembly, or LLVM would turn work on the bits back into work on lanes, which is slow without AVX-512.
        return builder.asm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0", [bits], side_effect=False)

    return types.int64(mask), build


@_intrinsic
def from_bits(typing_context: Any, bits: Any, count: Any) -> Any:
    """A mask from the lowest `count` bits."""
    kind = _Vector(types.boolean, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # A mere bitcast would become scalar code without AVX-512.
        lanes, octets = range(kind.count), builder.bitcast(args[0], ir.VectorType(_BYTE, 8))
        octets = builder.shuffle_vector(octets, octets, ir.VectorType(_INT32, kind.count)([k // 8 for k in lanes]))
        own = octets.type([1 << k % 8 for k in lanes])
        return builder.icmp_unsigned("==", builder.and_(octets, own), own)

    return kind(types.int64, count), build


def _across(emit: Callable[..., Any]) -> Any:
    def typed(typing_context: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lanes = args[0]
            while half := lanes.type.count // 2:
                places = (ir.VectorType(_INT32, half)(list(range(first, first + half))) for first in (0, half))
                lanes = emit(builder, vector.dtype, *(builder.shuffle_vector(lanes, lanes, each) for each in places))
            return builder.extract_element(lanes, _INT32(0))

        return vector.dtype(vector), build

    return _intrinsic(typed)


least, greatest = _across(partial(_chosen, "<")), _across(partial(_chosen, ">"))


@_intrinsic
def last(typing_context: Any, vector: Any) -> Any:
    """The last lane."""
    place = _INT32(vector.count - 1)
    return vector.dtype(vector), lambda context, builder, _, args: builder.extract_element(args[0], place)


@_intrinsic
def running_sums(typing_context: Any, vector: Any) -> Any:
    """Each lane's integer, plus those before it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, count = args[0], vector.count
        for shift in (2**step for step in range(count.bit_length() - 1)):
            places = ir.VectorType(_INT32, count)(list(range(count - shift, 2 * count - shift)))
            lanes = builder.add(lanes, builder.shuffle_vector(lanes.type(None), lanes, places))
        return lanes

    return vector(vector), build


@_intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The place of the lowest set bit; 64 if there is none. `bits &= bits - 1` clears it."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@_intrinsic
def bit_count(typing_context: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])
