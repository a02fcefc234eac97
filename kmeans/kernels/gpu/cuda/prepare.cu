// Canonical rows from (n, d) given ones. The arithmetic is that of preparation.py, step for step.
// `fill` stands in for NaN, and `scale` divides the columns. Each is (d,), or null.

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

// The length of a row whose d features are `value(j)`, once they are multiplied by the factor.
template <typename Feature>
__device__ inline DivisorFor<double> length_of(Feature value, int d, bool is_wide) {
    const Team team(PARTIAL_SUMS);
    double factor = 1, partial_sum = 0;
    if (is_wide) {  // narrower values have squares that neither overflow nor vanish
        double size = 0;
        for (int j = team.member; j < d; j += PARTIAL_SUMS) size = max(fabs(value(j)), size);
        factor = shrinker(team.maximum(size));
    }
#pragma unroll 4
    for (int j = team.member; j < d; j += PARTIAL_SUMS) {
        const double shrunk = value(j) * factor;
        partial_sum = fma(shrunk, shrunk, partial_sum);
    }
    return {sqrt(team.sum(partial_sum)), factor};
}

KERNEL row_divisors(const Value* rows, i64 n, i64 d, double* divisors) {
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < n; i += team.count()) {
        const auto value = [&](int j) { return widen(rows[i * d + j]); };
        const auto [size, factor] = length_of(value, int(d), sizeof(Value) == 8);
        if (team.member == 0) reinterpret_cast<Divisor*>(divisors)[i] = Divisor::of(size, factor);
    }
}

KERNEL column_divisors(const double* sizes, i64 d, double* divisors) {
    for (i64 j = thread_number(); j < d; j += thread_count()) {
        reinterpret_cast<Divisor*>(divisors)[j] = Divisor::of(sizes[j], 1);
    }
}

template <typename Result>
__device__ inline void prepare(const Value* rows, i64 n, int d, const double* fill,
                               const double* scale, bool is_cosine, Result* results) {
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < n; i += team.count()) {
        const auto value = [&](int j) { return filled(rows[i * d + j], fill, j); };
        DivisorFor<double> divisor{1, 1};
        if (is_cosine) divisor = length_of(value, d, sizeof(Value) == 8 || fill);
#pragma unroll 1
        for (int j = team.member; j < d; j += PARTIAL_SUMS) {
            if (scale) divisor.size = scale[j];
            results[i * d + j] = Result(divisor.quotient(value(j)));
        }
    }
}

KERNEL_OF(BLOCK_SIZE, 4)
prepare_float32(const Value* rows, i64 n, i64 d, const double* fill, const double* scale,
                i64 is_cosine, float* results) {
    prepare(rows, n, int(d), fill, scale, is_cosine, results);
}

KERNEL_OF(BLOCK_SIZE, 4)
prepare_float64(const Value* rows, i64 n, i64 d, const double* fill, const double* scale,
                i64 is_cosine, double* results) {
    prepare(rows, n, int(d), fill, scale, is_cosine, results);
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
