"""Score `LANES` rows against one panel of centroids, without leaving the registers.

Each row has one accumulator, with a centroid in each lane. The accumulators then play a knockout
tournament that transposes as it goes, and ends with the rows in the lanes: one vector of each
row's lowest score and one of its second lowest, both as bits. A score carries its centroid's lane
in its lowest bits, so finding the lowest also finds whose it is.

Rows and panels are made of 32-bit words: one float32 for the fine screen, two int16 for the coarse.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.simd import LANES, Vector, constant, greater, lesser, repeat, shuffle

PANEL = simd.WIDE

_WORDS, _FLOATS = ir.VectorType(ir.IntType(32), PANEL), ir.VectorType(ir.FloatType(), PANEL)
_TWO_VECTORS = types.UniTuple(Vector(types.int32), 2)


@intrinsic
def fine_scores(_: Any, panel: Any, rows: Any, slots: Any) -> Any:
    """The two lowest scores of ``rows[slots[:LANES]]``. `panel` is (words, PANEL)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_square(total: Any, value: Any, column: Any) -> Any:
            gap = builder.fsub(builder.bitcast(value, _FLOATS), builder.bitcast(column, _FLOATS))
            return simd.emit_multiply_add(builder, gap, gap, total)

        panel, rows, slots = _arrays(context, builder, signature, values)
        scores = _accumulate(builder, panel, rows, slots, _FLOATS, add_square)
        return context.make_tuple(builder, _TWO_VECTORS, _tournament(builder, scores))

    return _TWO_VECTORS(panel, rows, slots), generate


@intrinsic
def coarse_scores(
    _: Any, panel: Any, rows: Any, slots: Any, panel_terms: Any, row_terms: Any
) -> Any:
    """The same, as dot * unit * unit + term + term. The terms are (2, PANEL) and (rows, 2)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add_products(total: Any, value: Any, column: Any) -> Any:
            # LLVM knows this pattern as one instruction: pmaddwd, or vpdpwssd with the addition.
            halves, widened = (ir.VectorType(ir.IntType(bits), 2 * PANEL) for bits in (16, 32))
            a, b = (builder.sext(builder.bitcast(x, halves), widened) for x in (value, column))
            both = builder.mul(a, b)
            even, odd = (shuffle(builder, both, both, range(i, 2 * PANEL, 2)) for i in (0, 1))
            return builder.add(total, builder.add(even, odd))

        panel, rows, slots, panel_terms, row_terms = _arrays(context, builder, signature, values)
        units, terms = (
            simd.read_vector(builder, cgutils.gep(builder, panel_terms.data, start), _FLOATS)
            for start in (0, PANEL)
        )
        scores, dots = [], _accumulate(builder, panel, rows, slots, _WORDS, add_products)
        for dot, pair in zip(dots, _rows_in(builder, row_terms, slots), strict=True):
            unit, term = (
                repeat(builder, builder.load(cgutils.gep(builder, pair, i)), PANEL) for i in (0, 1)
            )
            product = builder.fmul(builder.sitofp(dot, _FLOATS), units)
            score = builder.fadd(simd.emit_multiply_add(builder, product, unit, terms), term)
            scores.append(greater(builder, builder.bitcast(score, _WORDS), _WORDS(None)))
        return context.make_tuple(builder, _TWO_VECTORS, _tournament(builder, scores))

    return _TWO_VECTORS(panel, rows, slots, panel_terms, row_terms), generate


def _arrays(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    pairs = zip(signature.args, values, strict=True)
    return [context.make_array(kind)(context, builder, value) for kind, value in pairs]


def _rows_in(builder: Any, matrix: Any, slots: Any) -> list[Any]:
    stride = builder.extract_value(matrix.shape, 1)
    chosen = (builder.load(cgutils.gep(builder, slots.data, i)) for i in range(LANES))
    offsets = (builder.mul(builder.zext(slot, stride.type), stride) for slot in chosen)
    return [builder.gep(matrix.data, [offset]) for offset in offsets]


def _accumulate(
    builder: Any, panel: Any, rows: Any, slots: Any, kind: Any, step: Callable[..., Any]
) -> list[Any]:
    starts = _rows_in(builder, rows, slots)
    totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in starts]
    with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as word:
        offset = builder.mul(word.index, cgutils.intp_t(PANEL))
        column = simd.read_vector(builder, builder.gep(panel.data, [offset]), _WORDS)
        for start, total in zip(starts, totals, strict=True):
            value = repeat(builder, builder.load(builder.gep(start, [word.index])), PANEL)
            builder.store(step(builder.load(total), value, column), total)
    return [builder.load(total) for total in totals]


# Each round halves the lanes that a row holds, and packs two vectors into one. These are the
# two lanes that meet for each new lane, in patterns that are single instructions on x86.
_ROUNDS = (
    ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
    ((0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)),
    ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
)


def _tournament(builder: Any, scores: list[Any]) -> tuple[Any, Any]:
    def tagged(score: Any) -> Any:
        rest = builder.and_(builder.bitcast(score, _WORDS), _WORDS(-PANEL))
        return builder.or_(rest, constant(_WORDS.element, range(PANEL)))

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
    for sides in _ROUNDS:
        players = [play(players[i], players[i + 1], sides) for i in range(0, len(players), 2)]
    return players[0]
