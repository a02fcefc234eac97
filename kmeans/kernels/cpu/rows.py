"""Read rows of any storage dtype as float64 vectors.

The dtype is a run-time code, not part of a kernel's type. A well-predicted branch for each vector
costs little, and every kernel compiles once instead of once for each dtype.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from kmeans.kernels.arrays import STORAGE_DTYPES
from kmeans.kernels.compiling import inlined
from kmeans.kernels.cpu.simd import LANES, Vector, constant, first_lanes, read_vector

_CODES = {dtype: code for code, dtype in enumerate(STORAGE_DTYPES)}
FLOAT32 = _CODES[np.dtype(np.float32)]

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class Rows(NamedTuple):
    """A C-contiguous 2-D array, as bytes."""

    memory: np.ndarray
    tail: np.ndarray  # the last vector's worth, then zeros: for reads that would cross the end
    code: int
    itemsize: int
    d: int

    @classmethod
    def of(cls, array: np.ndarray) -> Rows:
        memory, size = np.frombuffer(array.data.toreadonly(), np.uint8), LANES * array.itemsize
        tail = np.frombuffer(memory[-size:].tobytes().rjust(size, b"\0") + bytes(size), np.uint8)
        return cls(memory, tail, _CODES[array.dtype], array.itemsize, array.shape[1])


@inlined
def address_of(rows: Rows, row: int, column: int) -> Any:
    return np.int64(rows.memory.ctypes.data) + (np.int64(row) * rows.d + column) * rows.itemsize


@inlined
def tail_start(rows: Rows) -> Any:
    return address_of(rows, 0, -LANES) + len(rows.memory)


@inlined
def read(rows: Rows, row: int, column: int) -> Any:
    """`LANES` values of a row from `column` on, with zeros past the row's end."""
    address = address_of(rows, row, column)
    if column + LANES <= rows.d:
        return _widen(address, rows.code)
    if address >= tail_start(rows):
        address += np.int64(rows.tail.ctypes.data) - tail_start(rows)
    return _keep_first(_widen(address, rows.code), rows.d - column)


@intrinsic
def read_floats(_: Any, address: Any) -> Any:
    """`LANES` float32 values, as they are."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        return read_vector(builder, pointer, context.get_value_type(signature.return_type))

    return Vector(types.float32)(types.intp), generate


@inlined
def rows_ahead(rows: Rows) -> int:
    """How far ahead to prefetch, so that about 2 KB are on their way."""
    return 1 + 2048 // (64 + rows.d * rows.itemsize)


@inlined
def prefetch(rows: Rows, row: int, column: int) -> None:
    """Start fetching a value that will be read soon. It need not exist."""
    _prefetch(address_of(rows, row, column))


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(values[0], cgutils.voidptr_t))

    return types.void(types.intp), generate


def emit_prefetch(builder: Any, pointer: Any) -> None:
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    builder.call(function, [pointer, word(0), word(3), word(1)])  # to read, soon, as data


@intrinsic
def _widen(_: Any, address: Any, code: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        result = cgutils.alloca_once(builder, _DOUBLES)
        done = builder.append_basic_block()
        cases = [builder.append_basic_block() for _ in STORAGE_DTYPES]
        switch = builder.switch(values[1], cases[-1])
        for number, (dtype, case) in enumerate(zip(STORAGE_DTYPES, cases, strict=True)):
            switch.add_case(number, case)
            builder.position_at_end(case)
            builder.store(_read_as_doubles(builder, pointer, dtype), result)
            builder.branch(done)
        switch.set_weights([1, 1000, *[1] * (len(cases) - 1)])  # test for float32 first
        builder.position_at_end(done)
        return builder.load(result)

    return Vector(types.float64)(types.intp, types.intp), generate


def _read_as_doubles(builder: Any, pointer: Any, dtype: np.dtype) -> Any:
    if dtype == np.float64:
        return read_vector(builder, pointer, _DOUBLES)
    if dtype == np.float32:
        floats = read_vector(builder, pointer, ir.VectorType(ir.FloatType(), LANES))
        return builder.fpext(floats, _DOUBLES)
    integers = read_vector(builder, pointer, ir.VectorType(ir.IntType(8 * dtype.itemsize), LANES))
    if dtype == np.float16:
        return builder.fpext(_halves_to_floats(builder, integers), _DOUBLES)
    return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(integers, _DOUBLES)


def _halves_to_floats(builder: Any, halves: Any) -> Any:
    """Move the bits by hand: not every processor has the instruction, nor Numba the routine."""

    def words(value: int) -> Any:
        return constant(ir.IntType(32), [value] * LANES)

    def floats(value: float) -> Any:
        return constant(ir.FloatType(), [value] * LANES)

    bits = builder.sext(halves, words(0).type)
    size, kind = builder.and_(bits, words(0x7FFF)), floats(0).type
    normal = builder.add(builder.shl(size, words(13)), words((127 - 15) << 23))
    subnormal = builder.fmul(builder.sitofp(size, kind), floats(2.0**-24))
    is_subnormal = builder.icmp_signed("<", size, words(0x400))
    result = builder.select(is_subnormal, builder.bitcast(subnormal, bits.type), normal)
    result = builder.select(
        builder.icmp_signed("<", size, words(0x7C00)), result, words(0x7F800000)
    )
    return builder.bitcast(builder.or_(result, builder.and_(bits, words(-(2**31)))), kind)


@intrinsic
def _keep_first(_: Any, vector: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(first_lanes(builder, values[1]), values[0], _DOUBLES(None))

    return vector(vector, types.int64), generate
