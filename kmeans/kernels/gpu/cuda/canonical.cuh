// The canonical distance, as screen.py defines it. Each of eight threads keeps one partial sum.
#pragma once

#include "values.cuh"

constexpr int PARTIAL_SUMS = 8;

// Eight neighbouring threads call this with the same arguments, and all get the result.
template <typename Number>
__device__ inline double canonical_distance(const Number* row, const double* centroid, i64 d) {
    const Team team(PARTIAL_SUMS);
    double partial_sum = 0;
#pragma unroll 8
    for (int j = team.member; j < int(d); j += PARTIAL_SUMS) {
        const double difference = widen(row[j]) - centroid[j];
        partial_sum = fma(difference, difference, partial_sum);
    }
    return team.sum(partial_sum);
}
