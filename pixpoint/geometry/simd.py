"""A SIMD type of 16 float32 lanes, for inner loops that LLVM does not vectorise by itself.

LLVM lowers it to the processor's own vector width. `+`, `-` and `*` are element-wise.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANE_COUNT = 16

# Kernels call an intrinsic without its first parameter, which numba's own annotations do not say.
intrinsic = cast(Callable[[Callable[..., Any]], Callable[..., Any]], extending.intrinsic)

_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INTEGERS = ir.VectorType(ir.IntType(32), LANE_COUNT)


class _SimdType(types.Type):
    pass


_SIMD = _SimdType("Wide")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: _SimdType) -> None:
        super().__init__(manager, vector, _FLOATS)


def _register_operator(function: Callable, build: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> None:
    type_callable(function)(lambda _: lambda a, b: _SIMD if a == b == _SIMD else None)
    lower_builtin(function, _SIMD, _SIMD)(lambda _context, builder, _signature, values: build(builder, *values))


_register_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_register_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_register_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))


def _build_address(context, builder, signature, values):  # type: ignore[no-untyped-def]
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


def _build_broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, LANE_COUNT)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@intrinsic
def load_simd(_, array, start):  # type: ignore[no-untyped-def]
    """Load from a contiguous float32 array at the flat index `start`. Bounds are not checked."""

    def build(context, builder, signature, values):  # type: ignore[no-untyped-def]
        return builder.load(_build_address(context, builder, signature, values), align=4)

    return _SIMD(array, types.intp), build


@intrinsic
def store_simd(_, array, start, vector):  # type: ignore[no-untyped-def]
    def build(context, builder, signature, values):  # type: ignore[no-untyped-def]
        builder.store(values[2], _build_address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, _SIMD), build


@intrinsic
def broadcast(_, value):  # type: ignore[no-untyped-def]
    return _SIMD(types.float32), lambda _context, builder, _signature, values: _build_broadcast(builder, values[0])


@intrinsic
def get_lane_indices(_):  # type: ignore[no-untyped-def]
    """Return 0, 1, ..., 15."""
    return _SIMD(), lambda *_arguments: _FLOATS([float(lane) for lane in range(LANE_COUNT)])


@intrinsic
def where_less(_, a, b, then, otherwise):  # type: ignore[no-untyped-def]
    def build(_context, builder, _signature, values):  # type: ignore[no-untyped-def]
        return builder.select(builder.fcmp_ordered("<", values[0], values[1]), values[2], values[3])

    return _SIMD(_SIMD, _SIMD, _SIMD, _SIMD), build


@intrinsic
def set_low_bits(_, vector, low_bits, tag):  # type: ignore[no-untyped-def]
    """Replace the bits in the mask `low_bits` by `tag`, so that the tag stays with the values in a sort."""

    def build(_context, builder, _signature, values):  # type: ignore[no-untyped-def]
        high = builder.and_(builder.bitcast(values[0], _INTEGERS), _build_broadcast(builder, builder.not_(values[1])))
        return builder.bitcast(builder.or_(high, _build_broadcast(builder, values[2])), _FLOATS)

    return _SIMD(_SIMD, types.int32, types.int32), build


@intrinsic
def any_less(_, a, b):  # type: ignore[no-untyped-def]
    def build(_context, builder, _signature, values):  # type: ignore[no-untyped-def]
        bits = builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_SIMD, _SIMD), build
