// Pruning: carry the bounds of bounds.cuh over to new centroids, and queue rows in doubt.

#include "bounds.cuh"
#include "queue.cuh"
#include "team.cuh"

KERNEL measure_shifts(i64 team_size, const double* before, const double* after, i64 k, i64 d,
                      double scale, float* shifts, int* largest_shift) {
    const Team team(team_size);
    for (i64 c = team.number(); c < k; c += team.count()) {
        double square = 0;
        for (i64 j = team.member; j < d; j += team.size) {
            const double step = (after[c * d + j] - before[c * d + j]) * scale;
            square = fma(step, step, square);
        }
        const float shift = above(team.sum(square));
        if (team.member != 0) continue;
        shifts[c] = shift;
        atomicMax(largest_shift, __float_as_int(shift));  // positive floats sort as their bits do
    }
}

// Queue each of n rows whose label may have changed. The rest keep it, and get wider bounds.
KERNEL prune(i64 n, const int* __restrict__ old_labels, const float* __restrict__ old_upper,
             const float* __restrict__ old_lower, const float* __restrict__ shifts,
             const int* largest_shift, int* labels, float* upper, float* lower, int* open_rows,
             int* n_open) {
    const float largest = __int_as_float(*largest_shift);
    Queue{open_rows, n_open}.gather(n, [&](int row) {
        const int label = old_labels[row];
        const float own = (old_upper[row] + shifts[label]) * UP;
        const float others = (old_lower[row] - largest) * DOWN;
        labels[row] = label;
        upper[row] = own;
        lower[row] = others;
        return !(others > own);
    });
}

// With no bounds to go by, every row is open.
KERNEL queue_all(i64 n, int* open_rows, int* n_open) {
    for (i64 row = thread_number(); row < n; row += thread_count()) open_rows[row] = int(row);
    if (thread_number() == 0) *n_open = int(n);
}
