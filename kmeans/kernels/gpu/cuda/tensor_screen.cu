// The tensor-core screen, whose bound tensor_screen.py proves.
//
// A block takes a tile of rows and sweeps the centroids past it. Scores live only in registers.
// The kernel reads halves, so one build serves every dtype.

#include "bounds.cuh"
#include "shortlist.cuh"
#ifdef HAS_WARPGROUPS
#include "warpgroup_pipeline.cuh"
#else
#include "warp_pipeline.cuh"
#endif

// A third key leaves far fewer rows to the plain kernel, but costs half as much again.
constexpr int DEPTH = N_PARTS == 2 ? 3 : 2;

struct TensorScreen {
    Operands operands;
    float slack, scale;  // g and s
    Errors errors;
    Bounds bounds;
    int* candidates;

    // What a thread needs to know of one of its rows.
    struct Row {
        int number;  // in the slab; -1 for padding
        float factor, offset;
    };

    __device__ Row row_at(int i) const {
        const float factor = -2 * operands.row_terms(i).unit;
        const float offset = factor * (slack * PACKED_NORM * PACKED_NORM);
        const int number = i < operands.n_open ? operands.open_rows[i] : -1;
        return {number, IS_IN_PLACE ? -2 * scale : factor, offset};
    }

    __device__ void sweep(Pipeline& pipeline, int row_tile) const {
        Row rows[OWN_ROWS];
        Shortlist lists[OWN_ROWS];
#pragma unroll
        for (int r = 0; r < OWN_ROWS; ++r) rows[r] = row_at(row_tile * TILE + own_row(r));
#pragma unroll 1
        for (int first = 0; first < operands.n_tiles; first += TILES_AT_ONCE) {
            Products products;
            pipeline.multiply_next(products);
#pragma unroll
            for (int tile = 0; tile < TILES_AT_ONCE; ++tile) {
                LowestKeys<DEPTH> lowest[OWN_ROWS];
#pragma unroll
                for (int c = 0; c < OWN_CENTROIDS; ++c) {
                    const Terms terms = own_terms(first + tile, c);
#pragma unroll
                    for (int r = 0; r < OWN_ROWS; ++r) {
                        const float sum = products.at(r, tile, c);
                        const float per_unit = fmaf(sum, rows[r].factor, rows[r].offset);
                        lowest[r].offer(fmaf(per_unit, terms.unit, terms.bias), c);
                    }
                }
#pragma unroll
                for (int r = 0; r < OWN_ROWS; ++r) lists[r].merge(lowest[r], first + tile);
            }
        }
#pragma unroll
        for (int r = 0; r < OWN_ROWS; ++r) {
            const float bias = operands.row_terms(row_tile * TILE + own_row(r)).bias;
            if (bounds.labels) conclude(rows[r], bias, lists[r]);
            else hand_over(rows[r], bias, lists[r]);
        }
    }

    // A thread's centroids come in neighbouring pairs, whose terms one access reads.
    __device__ Terms own_terms(int tile, int c) const {
        struct alignas(16) Pair {
            Terms terms[2];
        };
        const Terms* first = operands.centroids.terms_of(tile) + own_centroid(0);
        const Pair pair = reinterpret_cast<const Pair*>(first)[c / 2 * THREADS_PER_ROW];
        return pair.terms[c % 2];
    }

    // The threads that share `row` label it, list its candidates, or leave it.
    __device__ void conclude(const Row& row, float bias, const Shortlist& list) const {
        const Team team = Team::in_step(THREADS_PER_ROW);
        const float first = team.minimum(list.keys[0]), floor = team.minimum(list.floor);
        const int leader = team.maximum(list.keys[0] == first ? list.centroid(0) : 0);
        const float next = list.centroid(0) == leader ? list.keys[1] : list.keys[0];
        const float second = fminf(team.minimum(next), floor);

        const Terms its = operands.centroids.terms_of(0)[leader];
        const double row_term = bias + errors.t, twice_slack = -2.0 * row.offset * its.unit;
        const double limit = errors.limit(first, row_term, its.bias) + twice_slack;
        // With the floor within the limit, a centroid that nobody listed may be the nearest.
        const int label = second > limit ? leader : floor > limit ? DOUBTFUL : LEFT;
        if (row.number < 0) return;
        if (team.member == 0) bounds.record(row.number, label, limit, second, row_term);
        if (label != DOUBTFUL) return;
        int* own_places = candidates + i64(row.number) * MAX_CANDIDATES + team.member * LISTED;
#pragma unroll
        for (int j = 0; j < LISTED; ++j) {
            own_places[j] = list.keys[j] > limit ? -1 : list.centroid(j);
        }
    }

    // For ranks.cu, they give their whole lists, and a lower bound for every other centroid.
    __device__ void hand_over(const Row& row, float bias, const Shortlist& list) const {
        const Team team = Team::in_step(THREADS_PER_ROW);
        const float floor = team.minimum(list.floor);
        if (row.number < 0) return;
        if (team.member == 0) bounds.lower[row.number] = below(floor + (bias + errors.t));
        int* own_places = candidates + i64(row.number) * MAX_CANDIDATES + team.member * LISTED;
#pragma unroll
        for (int j = 0; j < LISTED; ++j) {
            own_places[j] = list.keys[j] < infinity() ? list.centroid(j) : -1;
        }
    }
};

// N_PARTS is fixed when the file is compiled, as one kernel for all screens would spill registers.
// A queue of `n_kept` rows lists all the slab's in order, and those are read where they are kept.
KERNEL_OF(SCREEN_THREADS, 1)
tensor_screen(const unsigned* row_pairs, const float* row_terms, const unsigned* kept_pairs,
              const float* kept_terms, i64 n_kept, const unsigned* pairs, const float* terms,
              i64 n_tiles, i64 n_chunks, double g, double e, double t, double scale,
              const int* open_rows, const int* n_open, int* labels, float* upper, float* lower,
              int* candidates) {
    extern __shared__ __align__(1024) Piece ring[];
    const int n = *n_open, n_parts = IS_IN_PLACE ? 1 : N_PARTS;
    const bool is_kept = n == n_kept;
    const Packed rows{is_kept ? kept_pairs : row_pairs, is_kept ? kept_terms : row_terms, n_parts};
    const Packed centroids{pairs, terms, 2};
    const Operands operands{rows, centroids, int(n_tiles), int(n_chunks), n_parts, open_rows, n};
    const Bounds bounds{labels, upper, lower};
    const TensorScreen screen{operands, float(g), float(scale), {e, t}, bounds, candidates};
    const auto sweep = [&](Pipeline& pipeline, int row_tile) { screen.sweep(pipeline, row_tile); };
    Pipeline::run(ring, operands, (n + TILE - 1) / TILE, sweep);
}
