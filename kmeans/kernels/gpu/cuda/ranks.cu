// Rank a row's nearest centroids by canonical distance: among a screen's shortlists, or among all.

#include "bounds.cuh"
#include "canonical.cuh"
#include "queue.cuh"

// The n nearest so far, in order. One thread keeps them.
struct Ranks {
    int* centroids;
    double* squares;
    int n;

    __device__ void clear() const {
#pragma unroll 1
        for (int i = 0; i < n; ++i) centroids[i] = 0x7fffffff, squares[i] = infinity();
    }

    __device__ void offer(double square, int centroid) const {
#pragma unroll 1
        for (int i = n - 1; i >= 0; --i) {
            if (squares[i] < square || (squares[i] == square && centroids[i] < centroid)) return;
            if (i + 1 < n) centroids[i + 1] = centroids[i], squares[i + 1] = squares[i];
            centroids[i] = centroid, squares[i] = square;
        }
    }
};

// Each of `n_spans` spans of the centroids has a list and a floor for each of the slab's rows.
// A row is left if a centroid that is not listed may rank. With no spans, all k are tried.
KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(2))
rank_listed(const Value* values, const double* divisors, i64 n_rows, i64 d, const double* centroids,
            i64 k, double scale, const int* open_rows, const int* n_open, i64 n_spans, i64 span,
            const int* lists, const float* floors, i64 n, int* labels, double* squares,
            int* left_rows, int* n_left) {
    const Rows rows{values, divisors, d};
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < *n_open; i += team.count()) {
        const int row = open_rows[i], count = int(n_spans ? n_spans * MAX_CANDIDATES : k);
        const Ranks ranks{labels + row * n, squares + row * n, int(n)};
        if (team.member == 0) ranks.clear();
        float floor = infinity();
#pragma unroll 1
        for (int place = 0; place < count; ++place) {
            int c = place;
            if (n_spans) {
                const i64 s = place / MAX_CANDIDATES, own = s * n_rows + row;
                const int listed = lists[own * MAX_CANDIDATES + place % MAX_CANDIDATES];
                c = int(listed < 0 ? k : s * span + listed);
                floor = fminf(floor, floors[own]);
            }
            if (c >= k) continue;  // a free place, or padding
            const double square = canonical_distance(rows[row], centroids + c * d, d);
            if (team.member == 0) ranks.offer(square, c);
        }
        if (team.member != 0 || n_spans == 0) continue;
        const bool is_sure = above(ranks.squares[n - 1] * scale * scale) < floor;
        if (!is_sure) left_rows[atomicAdd(n_left, 1)] = row;
    }
}
