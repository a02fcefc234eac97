// Canonical distances from rows (n, d) to centroids (k, d).

#include "canonical.cuh"

KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
label_distances(const Value* values, const double* divisors, i64 n, i64 d, const double* centroids,
                const int* labels, double* distances) {
    const Rows rows{values, divisors, d};
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < n; i += team.count()) {
        const double distance = canonical_distance(rows[i], centroids + labels[i] * d, d);
        if (team.member == 0) distances[i] = distance;
    }
}

KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
all_distances(const Value* values, const double* divisors, i64 n, i64 d, const double* centroids,
              i64 k, double* distances) {
    const Rows rows{values, divisors, d};
    const Team team(PARTIAL_SUMS);
    for (i64 pair = team.number(); pair < n * k; pair += team.count()) {
        const i64 i = pair / k, c = pair % k;
        const double distance = canonical_distance(rows[i], centroids + c * d, d);
        if (team.member == 0) distances[pair] = distance;
    }
}
