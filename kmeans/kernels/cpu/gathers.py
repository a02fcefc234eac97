"""Read float32 rows from a list of addresses, into vectors that have a lane for each row."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.rows import emit_prefetch
from kmeans.kernels.cpu.simd import LANES, Vector, shuffle

BATCH = 2 * simd.WIDE

_FLOATS, _INDEX = ir.VectorType(ir.FloatType(), LANES), cgutils.intp_t


@intrinsic
def four_columns(_: Any, addresses: Any, column: Any) -> Any:
    """That column of `BATCH` rows, and the next three."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def joined(parts: list[Any]) -> Any:
            if len(parts) == 1:
                return parts[0]
            left, right = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
            return shuffle(builder, left, right, range(2 * left.type.count))

        def mixed(a: Any, b: Any, *places: int) -> Any:
            """The same `places` from each four lanes, which x86 does in one instruction."""
            return shuffle(builder, a, b, [i + j for i in range(0, BATCH, 4) for j in places])

        starts = _starts(builder, context.make_array(addresses)(context, builder, values[0]), BATCH)
        rows = [_read(builder, start, values[1], 4) for start in starts]
        a, b, c, d = (joined(rows[i::4]) for i in range(4))
        columns = []
        for i in (0, 2):
            ab, cd = (mixed(*two, i, BATCH + i, i + 1, BATCH + i + 1) for two in ((a, b), (c, d)))
            columns += [mixed(ab, cd, j, j + 1, BATCH + j, BATCH + j + 1) for j in (0, 2)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Vector(types.float32, BATCH), 4)(addresses, types.intp), generate


@intrinsic
def squared_distances(_: Any, addresses: Any, centroid: Any, d: Any, soon: Any) -> Any:
    """From `LANES` rows to a padded `centroid`. Meanwhile the rows at `soon` are prefetched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_squares(column: Any, is_within: Any = None) -> None:
            for address in cgutils.unpack_tuple(builder, values[3]):
                emit_prefetch(builder, builder.gep(_pointer(builder, address), [column]))
            target = _read(builder, targets.data, column)
            for start, total in zip(starts, totals, strict=True):
                gap = builder.fsub(target, _read(builder, start, column))
                gap = gap if is_within is None else builder.select(is_within, gap, _FLOATS(None))
                builder.store(simd.emit_multiply_add(builder, gap, gap, builder.load(total)), total)

        rows, targets = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip((addresses, centroid), values, strict=False)
        )
        starts = _starts(builder, rows, LANES)
        totals = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in starts]
        whole = builder.and_(values[2], _INDEX(-LANES))
        with cgutils.for_range_slice(builder, _INDEX(0), whole, _INDEX(LANES)) as (column, _):
            simd.emit_keep_loop_rolled(builder)
            add_squares(column)
        with builder.if_then(builder.icmp_signed("<", whole, values[2])):
            add_squares(whole, simd.first_lanes(builder, builder.sub(values[2], whole)))

        return simd.sums_of(builder, [builder.load(total) for total in totals], builder.fadd)

    return Vector(types.float32)(addresses, centroid, types.intp, soon), generate


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


def _starts(builder: Any, addresses: Any, count: int) -> list[Any]:
    entries = (cgutils.gep(builder, addresses.data, lane) for lane in range(count))
    return [_pointer(builder, builder.load(entry)) for entry in entries]


def _read(builder: Any, start: Any, column: Any, count: int = LANES) -> Any:
    kind = ir.VectorType(ir.FloatType(), count)
    return simd.read_vector(builder, builder.gep(start, [column]), kind)
