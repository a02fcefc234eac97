// The canonical distance, as screen.py defines it. Each of eight threads keeps one partial sum.
#pragma once

#include "rows.cuh"

constexpr int PARTIAL_SUMS = 8;

// Eight neighbouring threads call this with the same arguments, and all get the result.
template <typename Features>
__device__ inline double canonical_distance(Features row, const double* centroid, i64 d) {
    const Team team(PARTIAL_SUMS);
    double partial_sum = 0;
    const auto add = [&](int j, double value) {
        const double difference = value - centroid[j];
        partial_sum = fma(difference, difference, partial_sum);
    };
    if constexpr (DIVISION == UNDIVIDED) {
#pragma unroll 8
        for (int j = team.member; j < int(d); j += PARTIAL_SUMS) add(j, widen(row[j]));
    } else {
        row.template each<8>(team.member, int(d), PARTIAL_SUMS, add);
    }
    return team.sum(partial_sum);
}
