// The float32 screens of fma_screen.py, which read each row once and need no packing.

#include "bounds.cuh"
#include "frame.cuh"
#include "queue.cuh"

constexpr int GROUP = 16;  // centroids; as in fma_screen.py

// The table is (groups, chunks, GROUP, width): f(-2b), padded with zeros. If a centroid has a place
// to spare, the last holds its term of the score, as `biases` does.
KERNEL tabulate(const double* centroids, i64 k, i64 d, double scale, const Real* centre, double e,
                double t, i64 width, float* table, float* biases) {
    const Team team(width);
    const i64 n_chunks = (d + width - 1) / width;
    for (i64 c = team.number(); c < (k + GROUP - 1) / GROUP * GROUP; c += team.count()) {
        float* own = table + (c / GROUP * n_chunks * GROUP + c % GROUP) * width + team.member;
        double norm = 0;
        for (i64 chunk = 0, j = team.member; chunk < n_chunks; ++chunk, j += width) {
            const bool is_padding = c >= k || j >= d;
            const double b = is_padding ? 0 : fma(centroids[c * d + j], scale, -double(centre[j]));
            own[chunk * GROUP * width] = float(-2 * b);
            norm = fma(b, b, norm);
        }
        norm = team.sum(norm);
        if (team.member != width - 1) continue;
        biases[c] = c < k ? Errors{e, t}.bias(norm) : OUT_OF_REACH;
        if (d % width != 0) own[(n_chunks - 1) * GROUP * width] = biases[c];
    }
}

// The lowest two scores so far, and who has the first.
struct Ranking {
    float first = infinity(), second = infinity();
    int leader = 0;

    __device__ void offer(float score, int centroid) {
        second = fminf(second, fmaxf(first, score));
        leader = score < first ? centroid : leader;
        first = fminf(first, score);
    }
};

template <int WIDTH> struct alignas(16) Floats {
    float values[WIDTH];
};

struct FmaScreen {
    Rows rows;
    Frame frame;
    const float *table, *biases;
    int k;
    Errors errors;
    Bounds bounds;
    int* candidates;

    // Label `row`, or give it the mark `otherwise`. Returns the limit.
    __device__ double conclude(int row, const Ranking& ranking, Real norm, int otherwise) const {
        const double row_term = (1 - errors.e) * norm;
        const double limit = errors.limit(ranking.first, row_term, biases[ranking.leader]);
        const int label = ranking.second > limit ? ranking.leader : otherwise;
        bounds.record(row, label, limit, ranking.second, row_term);
        return limit;
    }

    // A thread keeps a whole row in its registers. A warp reads the same centroid at once, which
    // costs one access to the cache.
    template <int WIDTH> __device__ void label_short(int row) const {
        float point[WIDTH - 1];
        Real norm = 0;
#pragma unroll
        for (int j = 0; j < WIDTH - 1; ++j) {
            const Real value = j < frame.d ? widen<Real>(rows[row][j]) : 0;
            const Real a = fused(value, frame.scale, -frame.centre[j]);
            point[j] = float(a);
            norm = fused(a, a, norm);
        }
        const auto score = [&](int c) {
            const Floats<WIDTH> centroid = reinterpret_cast<const Floats<WIDTH>*>(table)[c];
            float sum = centroid.values[WIDTH - 1];
#pragma unroll
            for (int j = 0; j < WIDTH - 1; ++j) sum = fmaf(point[j], centroid.values[j], sum);
            return sum;
        };

        Ranking ranking;
#pragma unroll 4
        for (int c = 0; c < k; ++c) ranking.offer(score(c), c);
        const double limit = conclude(row, ranking, norm, DOUBTFUL);
        if (ranking.second > limit) return;

        int *list = candidates + i64(row) * MAX_CANDIDATES, n_close = 0;
#pragma unroll 1
        for (int c = 0; c < k; ++c) {
            if (!(score(c) > limit) && n_close++ < MAX_CANDIDATES) list[n_close - 1] = c;
        }
        if (n_close > MAX_CANDIDATES) bounds.labels[row] = LEFT;
#pragma unroll 1
        while (n_close < MAX_CANDIDATES) list[n_close++] = -1;
    }

    // Four threads share four rows, each taking a run of every chunk, so that reads coalesce and a
    // centroid's value is used four times. Each ends with the scores of its `own` row.
    template <bool ALIGNED> __device__ void label_long(int own, bool is_wanted) const {
        constexpr int SHARED = 4, WIDTH = SHARED * RUN;
        // Rows that are read together. A float64 division leaves registers for only two.
        constexpr int AHEAD = DIVISION != UNDIVIDED && sizeof(Value) == 8 ? 2 : SHARED;
        const Team team = Team::in_step(SHARED);
        const int n_chunks = (frame.d + WIDTH - 1) / WIDTH;
        int shared[SHARED];
#pragma unroll
        for (int r = 0; r < SHARED; ++r) shared[r] = team.from(r, own);

        Ranking ranking;
        Real norm = 0;
        const auto* factors = reinterpret_cast<const Floats<RUN>*>(table) + team.member;
#pragma unroll 1
        for (int first = 0; first < k; first += GROUP) {
            float sums[GROUP][SHARED] = {};
            Real squares[SHARED] = {};
#pragma unroll 1
            for (int chunk = 0; chunk < n_chunks; ++chunk, factors += GROUP * SHARED) {
                const int start = chunk * WIDTH + team.member * RUN;
                Run<Value> stored[SHARED];
                Run<float> runs[SHARED];
#pragma unroll
                for (int r = 0; r < SHARED; ++r) {
                    if (r % AHEAD == 0) {  // first, as no read can pass a division's branch
#pragma unroll
                        for (int next = r; next < r + AHEAD; ++next) {
                            stored[next] = frame.read<ALIGNED>(rows[shared[next]], start);
                        }
                    }
                    const auto run = frame.centred<Real>(rows[shared[r]], start, stored[r]);
                    add_squares(squares[r], run);
#pragma unroll
                    for (int j = 0; j < RUN; ++j) runs[r].values[j] = float(run.values[j]);
                }
#pragma unroll
                for (int c = 0; c < GROUP; ++c) {
                    const Floats<RUN> centroid = factors[c * SHARED];
#pragma unroll
                    for (int j = 0; j < RUN; ++j) {
#pragma unroll
                        for (int r = 0; r < SHARED; ++r) {
                            sums[c][r] = fmaf(runs[r].values[j], centroid.values[j], sums[c][r]);
                        }
                    }
                }
            }
            norm = team.own_sum(squares);
#pragma unroll
            for (int c = 0; c < GROUP; ++c) {
                ranking.offer(team.own_sum(sums[c]) + biases[first + c], first + c);
            }
        }
        if (is_wanted) conclude(own, ranking, norm, LEFT);  // few centroids need no list
    }
};

// `width` is 4, 8 or 16, and above d.
KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(3))
screen_short_rows(const Value* values, const double* divisors, i64 d, double scale,
                  const Real* centre, double e, double t, i64 width, const float* table,
                  const float* biases, i64 k, const int* open_rows, const int* n_open, int* labels,
                  float* upper, float* lower, int* lists) {
    const Rows rows{values, divisors, d};
    const FmaScreen screen{
        rows, {d, scale, centre}, table, biases, int(k), {e, t}, {labels, upper, lower}, lists};
    for (i64 i = thread_number(); i < *n_open; i += thread_count()) {
        if (width == 4) screen.label_short<4>(open_rows[i]);
        else if (width == 8) screen.label_short<8>(open_rows[i]);
        else screen.label_short<16>(open_rows[i]);
    }
}

// `width` is 32. Asking for only two blocks a multiprocessor keeps the sums in registers.
KERNEL_OF(128, 2)
screen_long_rows(const Value* values, const double* divisors, i64 d, double scale,
                 const Real* centre, double e, double t, i64, const float* table,
                 const float* biases, i64 k, const int* open_rows, const int* n_open, int* labels,
                 float* upper, float* lower, int* lists) {
    const Rows rows{values, divisors, d};
    const FmaScreen screen{
        rows, {d, scale, centre}, table, biases, int(k), {e, t}, {labels, upper, lower}, lists};
    const bool is_aligned = Run<Value>::is_aligned(values, d);
    const i64 n = *n_open;
    for (i64 i = thread_number(); i / WARP_SIZE * WARP_SIZE < n; i += thread_count()) {
        const int own = open_rows[min(i, n - 1)];
        if (is_aligned) screen.label_long<true>(own, i < n);
        else screen.label_long<false>(own, i < n);
    }
}
