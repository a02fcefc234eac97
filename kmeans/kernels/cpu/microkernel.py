"""Score `LANES` rows against one panel of centroids, without leaving the registers.

Each row has one accumulator, with a centroid in each lane. The accumulators then play a knockout
tournament that transposes as it goes, and ends with the rows in the lanes: one vector of each
row's lowest score and one of its second lowest, both as bits. A score carries its centroid's lane
in its lowest bits, so finding the lowest also finds whose it is.

Rows and panels are made of 32-bit words: one float32 for the fine screen, two int16 for the coarse,
and four bytes for the rough.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.integer_screens import RUN
from kmeans.kernels.cpu.rows import emit_prefetch
from kmeans.kernels.cpu.simd import LANES, Vector, arrays_in, greater, lesser, repeat, shuffle
from kmeans.kernels.cpu.target import HAS_VNNI
from kmeans.kernels.numba_internals import cgutils

PANEL = simd.WIDE

_WORDS, _FLOATS = ir.VectorType(ir.IntType(32), PANEL), ir.VectorType(ir.FloatType(), PANEL)
_HALVES, _BYTES = ir.VectorType(ir.IntType(16), 2 * PANEL), ir.VectorType(ir.IntType(8), 4 * PANEL)
_TWO_VECTORS = types.UniTuple(Vector(types.int32), 2)
_INDEX = cgutils.intp_t
_MULTIPLY_PAIRS = "llvm.x86.avx2.pmadd.ub.sw"


@intrinsic
def fine_scores(_: Any, panel: Any, rows: Any, slots: Any) -> Any:
    """The two lowest scores of ``rows[slots[:LANES]]``. `panel` is (words, PANEL)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_square(total: Any, value: Any, column: Any) -> Any:
            gap = builder.fsub(value, builder.bitcast(column, _FLOATS))
            return simd.emit_multiply_add(builder, gap, gap, total)

        panel, rows, slots = arrays_in(context, builder, signature, values)
        starts = _rows_in(builder, rows, slots)
        scores = _accumulate(builder, panel, starts, _FLOATS(None), add_square)
        return context.make_tuple(builder, _TWO_VECTORS, _tournament(builder, scores))

    return _TWO_VECTORS(panel, rows, slots), generate


def _integer_scores(dot_products: Callable[..., list[Any]]) -> Any:
    """Make an integer screen's `fine_scores`, which also takes terms for the panel and the rows.

    Those are (3, PANEL) and (rows, 3), and a score is dot * unit * unit + r * r + term + term.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        panel, rows, slots, panel_terms, row_terms = arrays_in(context, builder, signature, values)
        scores, dots = [], dot_products(builder, panel, _rows_in(builder, rows, slots), panel_terms)
        units, radii, terms = (_line(builder, panel_terms, _INDEX(i), _FLOATS) for i in range(3))
        for dot, triple in zip(dots, _rows_in(builder, row_terms, slots), strict=True):
            unit, radius, term = (_everywhere(builder, triple, _INDEX(i)) for i in range(3))
            product = builder.fmul(builder.sitofp(dot, _FLOATS), units)
            score = simd.emit_multiply_add(builder, radii, radius, builder.fadd(terms, term))
            score = simd.emit_multiply_add(builder, product, unit, score)
            scores.append(greater(builder, builder.bitcast(score, _WORDS), _WORDS(None)))
        return context.make_tuple(builder, _TWO_VECTORS, _tournament(builder, scores))

    def typed(_: Any, panel: Any, rows: Any, slots: Any, panel_terms: Any, row_terms: Any) -> Any:
        return _TWO_VECTORS(panel, rows, slots, panel_terms, row_terms), generate

    return intrinsic(typed)


@_integer_scores
def coarse_scores(builder: Any, panel: Any, starts: list[Any], terms: Any) -> list[Any]:
    def add_products(total: Any, value: Any, column: Any) -> Any:
        # LLVM knows this pattern as one instruction: pmaddwd, or vpdpwssd with the addition.
        products = builder.mul(_widen(builder, value), _widen(builder, column))
        return builder.add(total, _add_pairs(builder, products))

    return _accumulate(builder, panel, starts, _WORDS(None), add_products)


def _vnni_dots(builder: Any, panel: Any, starts: list[Any], terms: Any) -> list[Any]:
    """IR for dot products of bytes by VNNI. The sums start from the fourth line of `terms`."""

    def step(total: Any, value: Any, column: Any) -> Any:
        operands = total, builder.bitcast(value, _WORDS), column
        return simd.call(builder, "llvm.x86.avx512.vpdpbusd.512", _WORDS, *operands)

    return _accumulate(builder, panel, starts, _line(builder, terms, _INDEX(3), _WORDS), step)


def _avx2_dots(builder: Any, panel: Any, starts: list[Any], terms: Any) -> list[Any]:
    """IR for dot products of bytes by AVX2.

    Broadcasting a word would take a third of the time, so here a vector holds one row's words, and
    the panel has each centroid's next vector in turn. After its three lines, `terms` has one for
    each run and centroid: where the 16-bit sums start.
    """
    n_words, run = _length(builder, panel), _INDEX(RUN * LANES)

    def lines(array: Any, first: Any, kind: Any) -> list[Any]:
        return [_line(builder, array, builder.add(first, _INDEX(i)), kind) for i in range(PANEL)]

    def dot_products(row: Any, next_row: Any) -> Any:
        dots = cgutils.alloca_once_value(builder, _WORDS(None))
        with cgutils.for_range_slice(builder, _INDEX(0), n_words, run) as (first, number):
            line = builder.add(builder.mul(number, _INDEX(PANEL)), _INDEX(3))
            totals = [cgutils.alloca_once_value(builder, x) for x in lines(terms, line, _HALVES)]
            stop = lesser(builder, builder.add(first, run), n_words)
            with cgutils.for_range_slice(builder, first, stop, _INDEX(LANES)) as (word, _):
                simd.emit_keep_loop_rolled(builder)
                emit_prefetch(builder, builder.gep(next_row, [word]))
                values = simd.read_vector(builder, builder.gep(row, [word]), _BYTES)
                for total, others in zip(totals, lines(panel, word, _BYTES), strict=True):
                    products = simd.call(builder, _MULTIPLY_PAIRS, _HALVES, values, others)
                    builder.store(builder.add(builder.load(total), products), total)
            sums = [_add_pairs(builder, _widen(builder, builder.load(total))) for total in totals]
            of_run = simd.sums_of(builder, sums, builder.add)
            builder.store(builder.add(builder.load(dots), of_run), dots)
        return builder.load(dots)

    return list(map(dot_products, starts, [*starts[1:], starts[0]]))


rough_scores = _integer_scores(_vnni_dots if HAS_VNNI else _avx2_dots)


def _widen(builder: Any, words: Any) -> Any:
    return builder.sext(builder.bitcast(words, _HALVES), ir.VectorType(ir.IntType(32), 2 * PANEL))


def _add_pairs(builder: Any, values: Any) -> Any:
    even, odd = (shuffle(builder, values, values, range(i, values.type.count, 2)) for i in (0, 1))
    return builder.add(even, odd)


def _length(builder: Any, array: Any) -> Any:
    return builder.extract_value(array.shape, 0)


def _line(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    offset = builder.mul(index, _INDEX(PANEL))
    return simd.read_vector(builder, builder.gep(array.data, [offset]), kind)


def _everywhere(builder: Any, pointer: Any, index: Any) -> Any:
    return repeat(builder, builder.load(builder.gep(pointer, [index])), PANEL)


def _rows_in(builder: Any, matrix: Any, slots: Any) -> list[Any]:
    stride = builder.extract_value(matrix.shape, 1)
    chosen = (builder.load(cgutils.gep(builder, slots.data, i)) for i in range(LANES))
    offsets = (builder.mul(builder.zext(slot, stride.type), stride) for slot in chosen)
    return [builder.gep(matrix.data, [offset]) for offset in offsets]


def _accumulate(
    builder: Any, panel: Any, starts: list[Any], initial: Any, step: Callable[..., Any]
) -> list[Any]:
    """IR for each row's total over the panel's words, where `step` adds one word's share."""
    totals = [cgutils.alloca_once_value(builder, initial) for _ in starts]
    with cgutils.for_range(builder, _length(builder, panel)) as loop:
        column = _line(builder, panel, loop.index, _WORDS)
        for start, total in zip(starts, totals, strict=True):
            value = _everywhere(builder, start, loop.index)
            builder.store(step(builder.load(total), value, column), total)
    return [builder.load(total) for total in totals]


def _tournament(builder: Any, scores: list[Any]) -> tuple[Any, Any]:
    def tagged(score: Any) -> Any:
        rest = builder.and_(builder.bitcast(score, _WORDS), _WORDS(-PANEL))
        return builder.or_(rest, _WORDS(list(range(PANEL))))

    def play(left: tuple[Any, Any], right: tuple[Any, Any], sides: Any) -> tuple[Any, Any]:
        a, b = (shuffle(builder, left[0], right[0], lanes) for lanes in sides)
        second = greater(builder, a, b)
        if left[1] is not None:
            seconds = (shuffle(builder, left[1], right[1], lanes) for lanes in sides)
            second = lesser(builder, second, lesser(builder, *seconds))
        return lesser(builder, a, b), second

    players: list[tuple[Any, Any]] = [(tagged(score), None) for score in scores]
    if PANEL > LANES:
        players = [play(row, row, (range(LANES), range(LANES, PANEL))) for row in players]
    for sides in simd.ROUNDS:
        players = [play(players[i], players[i + 1], sides) for i in range(0, len(players), 2)]
    return players[0]
