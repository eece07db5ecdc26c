"""Explicit vector arithmetic for Numba kernels.

A block is a few rows of `LANES` single-precision values that live in registers. LLVM's auto-vectoriser
would keep a window's running sums in memory and call a scalar `exp`. The vectors here are LLVM's generic
ones, which it splits into whatever the processor has: AVX-512, AVX2, SSE or NEON.

Blocks support `+`, `-`, `*` and `/`. A number, or a block of one row, is broadcast to the other's rows.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_INTEGERS = ir.VectorType(_INDEX, LANES)
_FUSE = ("contract",)  # Allows fused multiply-add, and no reordering.

_LOWEST_EXPONENT = -64.0  # Keeps products clear of subnormal numbers, which are slow on many processors.
_ROUNDER = 1.5 * 2**23 + 127  # Adding it rounds to an integer, and puts that plus 127 in the low bits.
_EXP2_COEFFICIENTS = (0.00958285, 0.05590643, 0.24024099, 0.69312419, 1.0)  # Minimax on [-1/2, 1/2].


class _Block(types.Type):
    def __init__(self, rows: int) -> None:
        self.rows = rows
        super().__init__(name=f"Block({rows}x{LANES})")


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: _Block) -> None:
        super().__init__(manager, block, ir.ArrayType(_FLOATS, block.rows))


@intrinsic
def zeros(_: Any, rows: Any) -> Any:
    """Return a block of zeros with one row per item of the tuple `rows`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.pack_array(builder, [_FLOATS(0.0)] * len(rows))

    return _Block(len(rows))(rows), generate


@intrinsic
def load(_: Any, array: Any, rows: Any, start: Any) -> Any:
    """Return `array.flat[start + row :][:LANES]` for each offset in `rows`. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, array, arguments[0], arguments[2], arguments[1])
        return cgutils.pack_array(builder, [builder.load(at, typ=_FLOATS, align=4) for at in pointers])

    return _Block(len(rows))(array, rows, start), generate


@intrinsic
def store(_: Any, array: Any, rows: Any, start: Any, block: Any) -> Any:
    """Write `block` to where `load` would read it. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _pointers(context, builder, array, arguments[0], arguments[2], arguments[1])
        for row, at in zip(cgutils.unpack_tuple(builder, arguments[3]), pointers, strict=True):
            builder.store(row, at, align=4)

    return types.void(array, rows, start, block), generate


@intrinsic
def load_where(_: Any, array: Any, start: Any, flags: Any) -> Any:
    """Return one row from `start`, reading the lanes in which `flags` is positive. The others are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (at,) = _pointers(context, builder, array, *arguments[:2])
        lanes = builder.fcmp_ordered(">", builder.extract_value(arguments[2], 0), _FLOATS(0.0))
        return cgutils.pack_array(
            builder, [_masked(builder, "load", _FLOATS, at, _INDEX(4), lanes, _FLOATS(0.0))]
        )

    return flags(array, start, flags), generate


@intrinsic
def store_first(_: Any, array: Any, start: Any, block: Any, count: Any) -> Any:
    """Write the first `count` lanes of a block of one row, or all of them if there are fewer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (limit,) = _broadcast(context, builder, count, arguments[3], 1)
        lanes = builder.fcmp_ordered("<", _FLOATS([float(lane) for lane in range(LANES)]), limit)
        (at,), row = (
            _pointers(context, builder, array, *arguments[:2]),
            builder.extract_value(arguments[2], 0),
        )
        _masked(builder, "store", ir.VoidType(), row, at, _INDEX(4), lanes)

    return types.void(array, start, block, count), generate


@intrinsic
def sum_rows(_: Any, block: Any) -> Any:
    """Add up the rows of `block` into a block of one row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, arguments[0])
        return cgutils.pack_array(builder, [reduce(lambda a, b: builder.fadd(a, b, flags=_FUSE), rows)])

    return _Block(1)(block), generate


@intrinsic
def sum_lanes(_: Any, block: Any) -> Any:
    """Add up the first row of `block` into a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = builder.extract_value(arguments[0], 0)
        return reduce(builder.fadd, [builder.extract_element(row, _INDEX(lane)) for lane in range(LANES)])

    return types.float32(block), generate


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the larger of two blocks of one size in each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, block) for block in arguments), strict=True)
        return cgutils.pack_array(builder, [_at_least(builder, *pair) for pair in pairs])

    return left(left, right), generate


@intrinsic
def exp2(_: Any, block: Any) -> Any:
    """Return `2 ** max(block, -64)` within a relative error of 3e-6, for values under 127. NaN stays NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, arguments[0])
        return cgutils.pack_array(builder, [_exp2(builder, row) for row in rows])

    return block(block), generate


def _exp2(builder: Any, x: Any) -> Any:
    """Split `x` into an integer, which becomes a float's exponent, and a fraction for a polynomial."""
    x, rounder = _at_least(builder, x, _FLOATS(_LOWEST_EXPONENT)), _FLOATS(_ROUNDER)
    rounded = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(rounded, rounder))
    power = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS(23)), _FLOATS)
    polynomial = _FLOATS(_EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        product = builder.fmul(polynomial, fraction, flags=_FUSE)
        polynomial = builder.fadd(product, _FLOATS(coefficient), flags=_FUSE)
    return builder.fmul(polynomial, power)


def _at_least(builder: Any, x: Any, lowest: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, lowest), lowest, x)


def _masked(builder: Any, access: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{access}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _pointers(
    context: Any, builder: Any, array_type: Any, array: Any, start: Any, rows: Any = None
) -> list[Any]:
    """Return the address of `array.flat[start + row]` for each row, or for row 0."""
    if (array_type.dtype, array_type.layout) != (types.float32, "C"):
        raise TypeError(f"Blocks are stored in contiguous float32 arrays, got {array_type}.")
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [start])
    offsets = [_INDEX(0)] if rows is None else cgutils.unpack_tuple(builder, rows)
    return [builder.bitcast(builder.gep(first, [row]), _FLOATS.as_pointer()) for row in offsets]


def _broadcast(context: Any, builder: Any, kind: Any, value: Any, rows: int) -> list[Any]:
    """Return a block or a number as `rows` vectors."""
    if isinstance(kind, _Block):
        return cgutils.unpack_tuple(builder, value) * (rows // kind.rows)
    number = context.cast(builder, value, kind, types.float32)
    first_lane = builder.insert_element(_FLOATS(None), number, _INDEX(0))
    return [builder.shuffle_vector(first_lane, first_lane, _INTEGERS(None))] * rows


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Make a Python operator apply an LLVM instruction to blocks."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        rows = max(kind.rows for kind in (left, right) if isinstance(kind, _Block))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lefts = _broadcast(context, builder, left, arguments[0], rows)
            rights = _broadcast(context, builder, right, arguments[1], rows)
            emit = getattr(builder, instruction)
            return cgutils.pack_array(
                builder, [emit(*pair, flags=_FUSE) for pair in zip(lefts, rights, strict=True)]
            )

        return _Block(rows)(left, right), generate

    @overload(operation)
    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, _Block) or isinstance(right, _Block) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
