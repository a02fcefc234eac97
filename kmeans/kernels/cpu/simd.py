"""A small vector type for Numba, so that nothing is left to auto-vectorisation.

Each operation emits one LLVM vector instruction, which lowers to AVX-512, AVX2, SSE or NEON.
Vectors take `+`, `-`, `*`, `&` and an unsigned `>>`; a scalar operand fills every lane.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from kmeans.kernels.cpu import target
from kmeans.kernels.numba_internals import cgutils

LANES = 8
WIDE = target.PANEL  # a whole register of float32


def padded(size: int, multiple: int = LANES) -> int:
    """`size`, rounded up to whole vectors."""
    return -(-size // multiple) * multiple


class Vector(types.Type):
    """The Numba type of `lanes` numbers in registers."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def constant(element: Any, values: Sequence[float]) -> Any:
    """IR for a vector of `values`."""
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """IR for the chosen `lanes` of `first` followed by `second`."""
    return builder.shuffle_vector(first, second, constant(ir.IntType(32), lanes))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    """IR for `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    single = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return shuffle(builder, single, single, [0] * lanes)


def first_lanes(builder: Any, count: Any) -> Any:
    """IR for a flag in each lane: whether it is among the first `count`."""
    lanes, count = constant(ir.IntType(32), range(LANES)), builder.trunc(count, ir.IntType(32))
    return builder.icmp_signed("<", lanes, repeat(builder, count, LANES))


def _compare(builder: Any, relation: str, a: Any, b: Any) -> Any:
    is_integer = isinstance(getattr(a.type, "element", a.type), ir.IntType)
    return (builder.icmp_signed if is_integer else builder.fcmp_ordered)(relation, a, b)


def lesser(builder: Any, a: Any, b: Any) -> Any:
    """IR for the minimum. It ignores NaN's rules, which makes it one instruction."""
    return builder.select(_compare(builder, "<", a, b), a, b)


def greater(builder: Any, a: Any, b: Any) -> Any:
    """IR for the maximum, which ignores NaN's rules too."""
    return builder.select(_compare(builder, ">", a, b), a, b)


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """IR for a call of LLVM's own function `name`, which returns the type `result`."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        kind = operands[0].type
        suffix = f"v{kind.count}{kind.element.intrinsic_name}"
        return call(builder, f"llvm.{name}.{suffix}", kind, *operands)

    return emit


emit_multiply_add = _llvm("fmuladd")


def _lanewise(emit: Callable[..., Any], result: Callable[..., Any] = lambda vector: vector) -> Any:
    """Make an intrinsic that applies `emit` to vectors of one type. `result` gives its type."""

    def typed(_: Any, *operands: Any) -> Any:
        vector = next(operand for operand in operands if isinstance(operand, Vector))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def as_vector(value: Any, kind: Any) -> Any:
                if kind == vector:
                    return value
                scalar = context.cast(builder, value, kind, vector.dtype)
                return repeat(builder, scalar, vector.lanes)

            return emit(builder, *map(as_vector, cgutils.unpack_tuple(builder, *values), operands))

        return result(vector)(types.StarArgTuple(operands)), generate

    return intrinsic(typed)


def _define_operator(symbol: Any, for_floats: str, for_integers: str) -> None:
    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature to the lambda's
        if not isinstance(a, Vector):
            return None
        name = for_floats if isinstance(a.dtype, types.Float) else for_integers
        apply = _lanewise(getattr(ir.IRBuilder, name))
        return lambda a, b: apply(a, b)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.rshift, "lshr", "lshr")

fma = _lanewise(_llvm("fma"))  # a * b + c with one rounding, on any processor
multiply_add = _lanewise(emit_multiply_add)  # with one rounding or two, whichever is faster
sqrt, absolute = _lanewise(_llvm("sqrt")), _lanewise(_llvm("fabs"))
minimum, maximum = _lanewise(lesser), _lanewise(greater)


@_lanewise
def add_square(builder: Any, total: Any, a: Any) -> Any:
    """total + a * a, with one rounding or two."""
    return emit_multiply_add(builder, a, a, total)


@_lanewise
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if a < b, else `otherwise`."""
    return builder.select(_compare(builder, "<", a, b), then, otherwise)


def _lanes_where(relation: str) -> Any:
    """An intrinsic for the integer whose bit i says whether the `relation` holds in lane i."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        flags = builder.bitcast(_compare(builder, relation, a, b), ir.IntType(a.type.count))
        return builder.zext(flags, ir.IntType(64))

    return _lanewise(emit, result=lambda _: types.int64)


lanes_at_most, lanes_unequal = _lanes_where("<="), _lanes_where("!=")


# Three rounds fold eight vectors into one, with a lane for each. A round packs two vectors into
# one. These are the two lanes that meet for each new lane, in patterns that x86 does in one step.
ROUNDS = (
    ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    ((0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)),
    ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def sums_of(builder: Any, vectors: list[Any], add: Callable[..., Any]) -> Any:
    """IR for a vector whose lane i is the sum of all the lanes of ``vectors[i]``."""
    for sides in ROUNDS:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [add(*(shuffle(builder, *pair, side) for side in sides)) for pair in pairs]
    return vectors[0]


def _reduction(combine: Callable[..., Any]) -> Any:
    """An intrinsic that folds a vector's upper half onto its lower until one lane is left."""

    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            lower = shuffle(builder, value, value, range(half))
            value = combine(builder, lower, shuffle(builder, value, value, range(half, 2 * half)))
        return builder.extract_element(value, ir.IntType(32)(0))

    return _lanewise(emit, result=lambda vector: vector.dtype)


lane_sum = _reduction(ir.IRBuilder.fadd)  # ((0+4) + (2+6)) + ((1+5) + (3+7)): the canonical tree
lane_integer_sum = _reduction(ir.IRBuilder.add)
lane_minimum = _reduction(lesser)
lane_maximum = _reduction(greater)


def _conversion(instruction: Callable[..., Any], dtypes: Mapping[Any, Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return instruction(builder, values[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, v: (Vector(dtypes[v.dtype], v.lanes)(v), generate))


# The bits of floats that are not negative are in the floats' order, and more of a processor's
# units can compare integers.
_BITS = {types.float64: types.int64, types.float32: types.int32}
to_bits = _conversion(ir.IRBuilder.bitcast, _BITS)
from_bits = _conversion(ir.IRBuilder.bitcast, {bits: floats for floats, bits in _BITS.items()})
to_int64 = _conversion(ir.IRBuilder.zext, {types.uint32: types.int64})
to_int32 = _conversion(ir.IRBuilder.fptosi, {types.float32: types.int32})
from_int32 = _conversion(ir.IRBuilder.sitofp, {types.int32: types.float32})
to_float32 = _conversion(ir.IRBuilder.fptrunc, {types.float64: types.float32})


def splatter(lanes: int) -> Any:
    """Make the intrinsic that puts a scalar in each of so many `lanes`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(builder, values[0], lanes)

    return intrinsic(lambda _, scalar: (Vector(scalar, lanes)(scalar), generate))


splat, splat_wide = splatter(LANES), splatter(WIDE)


def arrays_in(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arrays among an intrinsic's arguments, each with IR for its `data` and `shape`."""
    return [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, values, strict=True)
        if isinstance(kind, types.Array)
    ]


def _pointer_to(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """IR for the address of ``array[index]``, where those are an intrinsic's first arguments."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        parts = [(values[1], index_type)]
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    (array,) = arrays_in(context, builder, signature, values)
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def read_vector(builder: Any, pointer: Any, kind: Any) -> Any:
    """IR for a vector of type `kind` at `pointer`, however that is aligned."""
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def emit_keep_loop_rolled(builder: Any) -> None:
    """Stop LLVM unrolling or vectorising a loop, by an empty instruction that it cannot read.

    Most loops here run a few times, and the checks around an unrolled one would cost more.
    """
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [])


@intrinsic
def keep_loop_rolled(_: Any) -> Any:
    return types.void(), lambda context, builder, signature, values: emit_keep_loop_rolled(builder)


def loader(lanes: int) -> Any:
    """Make the intrinsic that reads so many `lanes` from ``array[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_keep_loop_rolled(builder)
        pointer = _pointer_to(context, builder, signature, values)
        return read_vector(builder, pointer, context.get_value_type(signature.return_type))

    return intrinsic(lambda _, array, index: (Vector(array.dtype, lanes)(array, index), generate))


load, load_wide = loader(LANES), loader(WIDE)


_PERMUTATIONS = {
    ("avx512", 16): "llvm.x86.avx512.permvar.sf.512",
    ("avx2", 8): "llvm.x86.avx2.permps",
}


@intrinsic
def take(_: Any, table: Any, indices: Any, first: Any) -> Any:
    """``table[indices[first : first + WIDE]]``, of float32. A table of `WIDE` entries is quickest.

    For any other, single loads beat x86's gather instruction.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries, numbers = arrays_in(context, builder, signature, values)
        floats, start = ir.VectorType(ir.FloatType(), WIDE), builder.gep(numbers.data, [values[2]])

        def one_by_one() -> Any:
            result = floats(None)
            for lane in map(cgutils.intp_t, range(WIDE)):
                index = builder.load(builder.gep(start, [lane]))
                entry = builder.load(builder.gep(entries.data, [index]))
                result = builder.insert_element(result, entry, lane)
            return result

        if not (permutation := _PERMUTATIONS.get((target.INSTRUCTION_SET, WIDE))):
            return one_by_one()
        result = cgutils.alloca_once(builder, floats)
        is_vector = builder.icmp_signed("==", entries.nitems, cgutils.intp_t(WIDE))
        with builder.if_else(is_vector) as (then, otherwise):
            with then:
                whole = read_vector(builder, entries.data, floats)
                lanes = read_vector(builder, start, ir.VectorType(ir.IntType(32), WIDE))
                builder.store(call(builder, permutation, floats, whole, lanes), result)
            with otherwise:
                builder.store(one_by_one(), result)
        return builder.load(result)

    return Vector(types.float32, WIDE)(table, indices, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` from ``array[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer_to(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(pointer, values[2].type.as_pointer()), align=1)

    return (types.void(array, index, vector), generate) if vector.dtype == array.dtype else None
