"""Read float32 rows from a list of addresses, into vectors that have a lane for each row."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.rows import emit_prefetch
from kmeans.kernels.cpu.simd import LANES, Vector, shuffle
from kmeans.kernels.numba_internals import cgutils

BATCH = 2 * simd.WIDE
splat_batch, load_batch = simd.splatter(BATCH), simd.loader(BATCH)

_INDEX = cgutils.intp_t


@intrinsic
def four_columns(_: Any, addresses: Any, column: Any) -> Any:
    """Four vectors: a `column` of the `BATCH` rows at `addresses`, and the next three columns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def joined(parts: list[Any]) -> Any:
            if len(parts) == 1:
                return parts[0]
            left, right = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
            return shuffle(builder, left, right, range(2 * left.type.count))

        def mixed(a: Any, b: Any, *places: int) -> Any:
            """The same `places` from each four lanes, which x86 does in one instruction."""
            return shuffle(builder, a, b, [i + j for i in range(0, BATCH, 4) for j in places])

        starts = _starts(builder, simd.arrays_in(context, builder, signature, values)[0], BATCH)
        rows = [_read(builder, start, values[1], 4) for start in starts]
        a, b, c, d = (joined(rows[i::4]) for i in range(4))
        columns = []
        for i in (0, 2):
            ab, cd = (mixed(*two, i, BATCH + i, i + 1, BATCH + i + 1) for two in ((a, b), (c, d)))
            columns += [mixed(ab, cd, j, j + 1, BATCH + j, BATCH + j + 1) for j in (0, 2)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Vector(types.float32, BATCH), 4)(addresses, types.intp), generate


@intrinsic
def squared_distances(_: Any, addresses: Any, centroids: Any, d: Any, soon: Any) -> Any:
    """The fine screen's scores of four rows for two padded `centroids`. It prefetches `soon`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_squares(totals: list[Any], column: Any, is_within: Any = None) -> None:
            kind = builder.load(totals[0]).type
            for start in coming:
                emit_prefetch(builder, _pointer(builder, start, column))
            both = [_read(builder, start, column, kind.count) for start in targets]
            for i, start in enumerate(starts):
                row = _read(builder, start, column, kind.count)
                row = row if is_within is None else builder.select(is_within, row, kind(None))
                for target, total in zip(both, totals[i::4], strict=True):
                    gap = builder.fsub(row, target)
                    added = simd.emit_multiply_add(builder, gap, gap, builder.load(total))
                    builder.store(added, total)

        def add_whole_vectors(sums: list[Any], first: Any) -> tuple[list[Any], Any]:
            """Add to `sums` as many vectors of their width as fit. Return where those end."""
            totals = [cgutils.alloca_once_value(builder, each) for each in sums]
            step = _INDEX(sums[0].type.count)
            end = builder.and_(values[2], builder.neg(step))
            with cgutils.for_range_slice(builder, first, end, step) as (column, _):
                simd.emit_keep_loop_rolled(builder)
                add_squares(totals, column)
            return totals, end

        def folded(wide: Any) -> Any:
            halves = (shuffle(builder, wide, wide, range(i, i + LANES)) for i in (0, LANES))
            return builder.fadd(*halves)

        starts = _starts(builder, simd.arrays_in(context, builder, signature, values)[0], 4)
        targets, coming = (cgutils.unpack_tuple(builder, values[i]) for i in (1, 3))
        zeros = ir.VectorType(ir.FloatType(), simd.WIDE)(None)
        totals, whole = add_whole_vectors([zeros] * LANES, _INDEX(0))
        if simd.WIDE > LANES:
            totals, whole = add_whole_vectors([folded(builder.load(t)) for t in totals], whole)
        with builder.if_then(builder.icmp_signed("<", whole, values[2])):
            add_squares(totals, whole, simd.first_lanes(builder, builder.sub(values[2], whole)))

        sums = simd.sums_of(builder, [builder.load(total) for total in totals], builder.fadd)
        halves = [shuffle(builder, sums, sums, range(i, i + 4)) for i in (0, 4)]
        return context.make_tuple(builder, signature.return_type, halves)

    result = types.UniTuple(Vector(types.float32, 4), 2)
    return result(addresses, centroids, types.intp, soon), generate


def _starts(builder: Any, addresses: Any, count: int) -> list[Any]:
    return [builder.load(cgutils.gep(builder, addresses.data, lane)) for lane in range(count)]


def _pointer(builder: Any, start: Any, column: Any) -> Any:
    return builder.gep(builder.inttoptr(start, ir.FloatType().as_pointer()), [column])


def _read(builder: Any, start: Any, column: Any, count: int = LANES) -> Any:
    kind = ir.VectorType(ir.FloatType(), count)
    return simd.read_vector(builder, _pointer(builder, start, column), kind)
