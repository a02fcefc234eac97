// Label rows by canonical distances alone: among a screen's candidates, or among all centroids.

#include "bounds.cuh"
#include "canonical.cuh"
#include "queue.cuh"

// The two shortest of some distances, and the lowest centroid that has the first.
struct Nearest {
    double first, second;
    int centroid;

    __device__ static Nearest alone(double distance, int centroid) {
        return {distance, infinity(), centroid};
    }

    __device__ void merge(const Nearest& other) {
        second = fmin(fmax(first, other.first), fmin(second, other.second));
        if (other.first < first || (other.first == first && other.centroid < centroid)) {
            first = other.first;
            centroid = other.centroid;
        }
    }

    // `ruled_out` is a lower bound for the centroids that were not tried.
    __device__ void record(const Bounds& bounds, int row, double scale, float ruled_out) const {
        bounds.labels[row] = centroid;
        bounds.upper[row] = above(first * scale * scale);
        bounds.lower[row] = fminf(below(second * scale * scale), ruled_out);
    }
};

// Queue the rows that a screen has marked: of those in its own queue or, with none, of all n.
KERNEL_OF(BLOCK_SIZE, 4)
collect(i64 n, const int* open_rows, const int* n_open, const int* labels, int* doubtful_rows,
        int* n_doubtful, int* left_rows, int* n_left) {
    if (open_rows) n = *n_open;
    const auto marked = [&](int mark) { return [=](int row) { return labels[row] == mark; }; };
    Queue{doubtful_rows, n_doubtful}.gather(n, open_rows, marked(DOUBTFUL));
    Queue{left_rows, n_left}.gather(n, open_rows, marked(LEFT));
}

KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
settle(const Value* values, const double* divisors, i64 d, const double* centroids, double scale,
       const int* doubtful_rows, const int* n_doubtful, const int* candidates, int* labels,
       float* upper, float* lower) {
    const Rows rows{values, divisors, d};
    const Team team(PARTIAL_SUMS);
    for (i64 i = team.number(); i < *n_doubtful; i += team.count()) {
        const int row = doubtful_rows[i], *list = candidates + i64(row) * MAX_CANDIDATES;
        // Stepping over the free places keeps the teams of a warp together.
        unsigned taken = 0;
        for (int start = 0; start < MAX_CANDIDATES; start += team.size) {
            const int place = start + team.member;
            taken |= team.vote(place < MAX_CANDIDATES && list[place] >= 0) << start;
        }
        Nearest nearest = Nearest::alone(infinity(), 0);
        for (; taken != 0; taken &= taken - 1) {
            const int c = list[__ffs(taken) - 1];
            const double distance = canonical_distance(rows[row], centroids + c * d, d);
            nearest.merge(Nearest::alone(distance, c));
        }
        if (team.member == 0) nearest.record({labels, upper, lower}, row, scale, lower[row]);
    }
}

// The plain kernel, which rules nothing out. Few rows come here, so each gets a whole block.
KERNEL_OF(LARGEST_BLOCK, BLOCKS_UNLESS_DIVIDING(0))
search_all(const Value* values, const double* divisors, i64 d, const double* centroids, i64 k,
           double scale, const int* open_rows, const int* n_open, int* labels, float* upper,
           float* lower) {
    const Rows rows{values, divisors, d};
    __shared__ Nearest of_team[LARGEST_BLOCK / PARTIAL_SUMS];
    const int team = threadIdx.x / PARTIAL_SUMS, n_teams = blockDim.x / PARTIAL_SUMS;
    for (i64 i = blockIdx.x; i < *n_open; i += gridDim.x) {
        const int row = open_rows[i];
        Nearest nearest = Nearest::alone(infinity(), 0);
        for (int c = team; c < k; c += n_teams) {
            const double distance = canonical_distance(rows[row], centroids + c * d, d);
            nearest.merge(Nearest::alone(distance, c));
        }
        if (threadIdx.x % PARTIAL_SUMS == 0) of_team[team] = nearest;
        __syncthreads();
        if (threadIdx.x == 0) {
#pragma unroll 1
            for (int other = 1; other < n_teams; ++other) nearest.merge(of_team[other]);
            nearest.record({labels, upper, lower}, row, scale, infinity());
        }
        __syncthreads();  // the next row overwrites of_team
    }
}
