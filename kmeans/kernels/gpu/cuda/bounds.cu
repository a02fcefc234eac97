// Pruning: carry the bounds of bounds.cuh over to new centroids, and queue rows in doubt.

#include "bounds.cuh"
#include "queue.cuh"
#include "team.cuh"

// The k squares of the centroids' shifts, and then the largest of them, which starts as zero.
KERNEL measure_shifts(i64 team_size, const double* before, const double* after, i64 k, i64 d,
                      double* shifts) {
    const Team team(team_size);
    for (i64 c = team.number(); c < k; c += team.count()) {
        double square = 0;
        for (i64 j = team.member; j < d; j += team.size) {
            const double step = after[c * d + j] - before[c * d + j];
            square = fma(step, step, square);
        }
        square = team.sum(square);
        if (team.member != 0) continue;
        shifts[c] = square;
        raise_to(shifts + k, square);
    }
}

// Queue each of n rows whose label may have changed. The rest keep it, and get wider bounds.
KERNEL prune(i64 n, const int* __restrict__ old_labels, const float* __restrict__ old_upper,
             const float* __restrict__ old_lower, const double* __restrict__ shifts, i64 k,
             double scale, int* labels, float* upper, float* lower, int* open_rows, int* n_open) {
    const auto shift = [&](i64 c) { return above(shifts[c] * scale * scale); };
    const float largest = shift(k);
    Queue{open_rows, n_open}.gather(n, nullptr, [&](int row) {
        const int label = old_labels[row];
        const float own = (old_upper[row] + shift(label)) * UP;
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
