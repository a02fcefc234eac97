// Canonical rows from (n, d) given ones. The arithmetic is that of preparation.py, step for step.
// `fill` stands in for NaN, and `divisors` scale the columns. Each is (d,), or null.

#include "canonical.cuh"

constexpr int HAS_HOLE = 1, HAS_INFINITY = 2, HAS_DIRECTION = 4;  // all as in preparation.py

__device__ inline double filled(Value stored, const double* fill, int column) {
    const double value = widen(stored);
    return fill && value != value ? fill[column] : value;
}

// What to multiply by to bring `size` just below 1, as norms.py has it.
__device__ inline double shrinker(double size) {
    const i64 field = 2045 - (__double_as_longlong(size) >> 52 & 0x7ff);
    return __longlong_as_double(field > 0 ? field << 52 : 1LL << (51 + field));
}

template <typename Result>
__device__ inline void prepare(const Value* rows, i64 n, int d, const double* fill,
                               const double* divisors, bool is_cosine, Result* results) {
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < n; i += team.count()) {
        const auto value = [&](int j) { return filled(rows[i * d + j], fill, j); };
        double factor = 1, length = 1;
        // Narrower values have squares that neither overflow nor vanish, so no factor shows.
        if (is_cosine && (sizeof(Value) == 8 || fill)) {
            double size = 0;
            for (int j = team.member; j < d; j += PARTIAL_SUMS) size = max(fabs(value(j)), size);
            factor = shrinker(team.maximum(size));
        }
        if (is_cosine) {
            double partial_sum = 0;
#pragma unroll 4
            for (int j = team.member; j < d; j += PARTIAL_SUMS) {
                const double shrunk = value(j) * factor;
                partial_sum = fma(shrunk, shrunk, partial_sum);
            }
            length = sqrt(team.sum(partial_sum));
        }
#pragma unroll 1
        for (int j = team.member; j < d; j += PARTIAL_SUMS) {
            results[i * d + j] = Result(value(j) * factor / (divisors ? divisors[j] : length));
        }
    }
}

KERNEL_OF(BLOCK_SIZE, 4)
prepare_float32(const Value* rows, i64 n, i64 d, const double* fill, const double* divisors,
                i64 is_cosine, float* results) {
    prepare(rows, n, int(d), fill, divisors, is_cosine, results);
}

KERNEL_OF(BLOCK_SIZE, 4)
prepare_float64(const Value* rows, i64 n, i64 d, const double* fill, const double* divisors,
                i64 is_cosine, double* results) {
    prepare(rows, n, int(d), fill, divisors, is_cosine, results);
}

// Say of each row what it has. A hole that is not filled counts as a direction.
KERNEL mark_rows(i64 team_size, const Value* rows, i64 n, i64 d, const double* fill,
                 unsigned char* marks) {
    const Team team(team_size);
    for (i64 i = team.number(); i < n; i += team.count()) {
        int mark = 0;
        for (int j = team.member; j < int(d); j += team.size) {
            const double value = widen(rows[i * d + j]);
            if (value != value) mark |= HAS_HOLE;
            if (fabs(value) == double(infinity())) mark |= HAS_INFINITY;
            if (filled(rows[i * d + j], fill, j) != 0) mark |= HAS_DIRECTION;
        }
        for (int step = team.size / 2; step > 0; step /= 2) mark |= team.exchange(mark, step);
        if (team.member == 0) marks[i] = mark;
    }
}

// Raise each column's entry of `sizes` to the bits of its largest size, which sort as sizes do.
// A column is shared by `n_strands` threads.
KERNEL measure_columns(const double* values, i64 n, i64 d, i64 n_strands, i64* sizes) {
    for (i64 item = thread_number(); item < n_strands * d; item += thread_count()) {
        double size = 0;
        for (i64 i = item; i < n * d; i += n_strands * d) size = max(fabs(values[i]), size);
        atomicMax(sizes + item % d, __double_as_longlong(size));
    }
}
