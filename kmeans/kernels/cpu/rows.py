"""Read rows of any storage dtype as float64 vectors.

The dtype is a run-time code, not part of a kernel's type. A well-predicted branch for each vector
costs little, and every kernel compiles once instead of once for each dtype.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kmeans.kernels.arrays import STORAGE_TYPES, storage_code
from kmeans.kernels.compiling import inlined
from kmeans.kernels.cpu.simd import LANES, Vector, call, first_lanes, read_vector
from kmeans.kernels.numba_internals import cgutils

FLOAT32 = STORAGE_TYPES.index("float32")

_BYTE = np.dtype(np.uint8)
_DOUBLES, _FLOATS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)


class Rows(NamedTuple):
    """A C-contiguous 2-D array, as bytes."""

    memory: np.ndarray
    tail: np.ndarray  # the last vector's worth, then zeros: for reads that would cross the end
    code: int
    itemsize: int
    d: int

    @classmethod
    def of(cls, array: np.ndarray) -> Rows:
        memory, size = np.frombuffer(array, _BYTE), LANES * array.itemsize
        memory.setflags(write=False)  # some are read-only anyway, and Numba would compile for both
        tail = np.frombuffer(memory[-size:].tobytes().rjust(size, b"\0") + bytes(size), _BYTE)
        return cls(memory, tail, storage_code(array.dtype), array.itemsize, array.shape[1])


@inlined
def known_as_float32(rows: Rows) -> Any:
    """Float32 `rows` with a constant code, so that a loop inlined for them tests for no other."""
    return Rows(rows.memory, rows.tail, FLOAT32, 4, rows.d)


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
    """The `LANES` float32 values at `address`, not widened."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return read_vector(builder, builder.inttoptr(values[0], cgutils.voidptr_t), _FLOATS)

    return Vector(types.float32)(types.intp), generate


@inlined
def prefetch(rows: Rows, row: int, column: int) -> None:
    """Start fetching a value that will be read soon. It need not exist."""
    fetch(address_of(rows, row, column))


@inlined
def prefetch_item(array: np.ndarray, index: int) -> None:
    """The same for ``array[index]``."""
    fetch(np.int64(array.ctypes.data) + index * array.itemsize)


@intrinsic
def fetch(_: Any, address: Any) -> Any:
    """The same for any `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(values[0], cgutils.voidptr_t))

    return types.void(types.intp), generate


def emit_prefetch(builder: Any, pointer: Any) -> None:
    purpose = map(ir.IntType(32), (0, 3, 1))  # to read, soon, as data
    pointer = builder.bitcast(pointer, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *purpose)


@intrinsic
def _widen(_: Any, address: Any, code: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        result = cgutils.alloca_once(builder, _DOUBLES)
        done = builder.append_basic_block()
        cases = [builder.append_basic_block() for _ in STORAGE_TYPES]
        switch = builder.switch(values[1], cases[-1])
        for number, (name, case) in enumerate(zip(STORAGE_TYPES, cases, strict=True)):
            switch.add_case(number, case)
            builder.position_at_end(case)
            builder.store(_read_as_doubles(builder, pointer, name), result)
            builder.branch(done)
        switch.set_weights([1, 1000, *[1] * (len(cases) - 1)])  # test for float32 first
        builder.position_at_end(done)
        return builder.load(result)

    return Vector(types.float64)(types.intp, types.intp), generate


def _read_as_doubles(builder: Any, pointer: Any, name: str) -> Any:
    dtype = np.dtype("uint16" if name == "bfloat16" else name)
    if dtype == np.float64:
        return read_vector(builder, pointer, _DOUBLES)
    if dtype == np.float32:
        return builder.fpext(read_vector(builder, pointer, _FLOATS), _DOUBLES)
    integers = read_vector(builder, pointer, ir.VectorType(ir.IntType(8 * dtype.itemsize), LANES))
    if name == "bfloat16":  # the upper half of a float32
        words = builder.shl(builder.zext(integers, _WORDS), _WORDS(16))
        return builder.fpext(builder.bitcast(words, _FLOATS), _DOUBLES)
    if dtype == np.float16:
        return builder.fpext(_halves_to_floats(builder, integers), _DOUBLES)
    return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(integers, _DOUBLES)


def _halves_to_floats(builder: Any, halves: Any) -> Any:
    """IR for float16 as float32. Not every processor has the instruction, nor Numba the routine."""
    bits = builder.sext(halves, _WORDS)
    size, sign = builder.and_(bits, _WORDS(0x7FFF)), builder.and_(bits, _WORDS(-(2**31)))
    normal = builder.add(builder.shl(size, _WORDS(13)), _WORDS((127 - 15) << 23))
    subnormal = builder.fmul(builder.sitofp(size, _FLOATS), _FLOATS(2.0**-24))
    is_subnormal, is_finite = (builder.icmp_signed("<", size, _WORDS(x)) for x in (0x400, 0x7C00))
    result = builder.select(is_subnormal, builder.bitcast(subnormal, _WORDS), normal)
    result = builder.select(is_finite, result, _WORDS(0x7F800000))
    return builder.bitcast(builder.or_(result, sign), _FLOATS)


@intrinsic
def _keep_first(_: Any, vector: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(first_lanes(builder, values[1]), values[0], _DOUBLES(None))

    return vector(vector, types.int64), generate
