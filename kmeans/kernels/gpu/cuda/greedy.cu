// One step of greedy k-means++, as sample_interface.py defines it. The host queues steps blindly:
// `count` is the number of centroids so far, and a step with nothing to do has a pool of -1.

#include "canonical.cuh"
#include "in_order.cuh"

// One block draws the pool by weight times `nearest`, and copies its rows to `members`.
KERNEL draw_pool(const Value* rows, i64 n, i64 d, const double* weights, const double* nearest,
                 const double* uniform, const i64* count, i64 k, double* running, i64 pool_size,
                 i64* pool, double* members) {
    __shared__ double terms[TERMS];
    __shared__ double total;
    if (threadIdx.x == 0) total = 0;
    for (i64 first = 0; *count < k && first < n; first += TERMS) {
        const int size = int(min(n - first, i64(TERMS)));
        fetch(terms, first, n, [&](i64 i) { return weights[i] * nearest[i]; });
        __syncthreads();
        if (threadIdx.x == 0) {
            double sum = total;
#pragma unroll 16
            for (int at = 0; at < size; ++at) terms[at] = sum += terms[at];
            total = sum;
        }
        __syncthreads();
        for (int at = threadIdx.x; at < size; at += BLOCK_SIZE) running[first + at] = terms[at];
    }
    __syncthreads();
    if (total == 0) {
        if (threadIdx.x == 0) pool[0] = -1;
        return;
    }
    for (int member = threadIdx.x; member < pool_size; member += BLOCK_SIZE) {
        const double target =
            max(uniform[*count * pool_size + member] * total, __longlong_as_double(1));
        i64 low = 0;
        for (i64 high = n - 1; low < high;) {
            const i64 middle = (low + high) / 2;
            running[middle] < target ? low = middle + 1 : high = middle;
        }
        pool[member] = low;
    }
    __syncthreads();
    for (int item = threadIdx.x; item < pool_size * d; item += BLOCK_SIZE) {
        members[item] = widen(rows[pool[item / int(d)] * d + item % int(d)]);
    }
}

// The (m, n) distances from m `members` to the rows. `pool` may be null.
KERNEL_OF(BLOCK_SIZE, 4)
pool_distances(const Value* rows, i64 n, i64 d, const i64* pool, const double* members, i64 m,
               double* distances) {
    if (pool && pool[0] < 0) return;
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < n; i += team.count()) {
        for (i64 member = 0; member < m; ++member) {
            const double distance = canonical_distance(rows + i * d, members + member * d, d);
            if (team.member == 0) distances[member * n + i] = distance;
        }
    }
}

// A block for each member of the pool finds by how much that one would lower the inertia.
KERNEL measure_gains(const double* distances, i64 n, const double* weights, const double* nearest,
                     const i64* pool, const i64* count, i64 k, double* gains) {
    const double* own = distances + blockIdx.x * n;
    const double gain = sum_in_order(pool[0] >= 0 && *count < k ? n : 0, [&](i64 i) {
        return weights[i] * max(nearest[i] - own[i], 0.0);
    });
    if (threadIdx.x == 0) gains[blockIdx.x] = gain;
}

// Add the most gainful member's position to the `chosen`, if it gains at all, and lower `nearest`.
KERNEL keep_best(const double* distances, i64 n, const i64* pool, const double* gains,
                 i64 pool_size, double* nearest, i64* count, i64* chosen) {
    int best = 0;
    for (int member = 1; member < pool_size; ++member) {
        if (gains[member] > gains[best]) best = member;
    }
    if (gains[best] == 0) return;
    for (i64 i = thread_number(); i < n; i += thread_count()) {
        nearest[i] = min(nearest[i], distances[best * n + i]);
    }
    if (thread_number() == 0) chosen[(*count)++] = pool[best];
}
