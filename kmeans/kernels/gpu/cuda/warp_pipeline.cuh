// The tensor screen's matrix product on every card but Hopper. A block's four warps copy chunks
// together into a ring in shared memory, STAGES - 1 steps ahead of the arithmetic.
#pragma once

#include "operands.cuh"
#include "products.cuh"

constexpr int SCREEN_THREADS = 128, STAGES = 4;  // both as in tensor_screen.py

#if __CUDA_ARCH__ >= 800

// A lane reads whole pieces. That takes the features out of order, but in the same order on both
// sides, which a dot product cannot tell.
__device__ inline void add_chunk(Products& products, const Piece* rows, const Piece* centroids) {
    const int g = threadIdx.x % WARP_SIZE / 4, own = place_of(g, threadIdx.x % 4);
    Piece a[OWN_ROWS];
#pragma unroll
    for (int r = 0; r < OWN_ROWS; ++r) a[r] = rows[(own_row(r) - g) * PIECES + own];
#pragma unroll
    for (int c = 0; c < OWN_CENTROIDS; c += 2) {
        const Piece b = centroids[c / 2 * 8 * PIECES + own];
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
#pragma unroll
            for (int r = 0; r < OWN_ROWS; r += 2) {
                float* sums = &products.at(r, 0, c);
                multiply_add(sums, a[r].pairs + i, a[r + 1].pairs + i, b.pairs + i);
            }
        }
    }
}

#else  // older cards use FMAs, which err less

__device__ inline float feature(const Piece* chunk, int vector, int j) {
    return to_float(chunk[place_of(vector, j / 8)].at(j % 8));
}

__device__ inline void add_chunk(Products& products, const Piece* rows, const Piece* centroids) {
#pragma unroll 1
    for (int j = 0; j < CHUNK; ++j) {
        float a[OWN_ROWS];
#pragma unroll
        for (int r = 0; r < OWN_ROWS; ++r) a[r] = feature(rows, own_row(r), j);
#pragma unroll
        for (int c = 0; c < OWN_CENTROIDS; ++c) {
            const float b = feature(centroids, own_centroid(c), j);
#pragma unroll
            for (int r = 0; r < OWN_ROWS; ++r) {
                products.at(r, 0, c) = fmaf(a[r], b, products.at(r, 0, c));
            }
        }
    }
}

#endif

// Rows that fit in the ring are fetched once and held. Longer ones come again from the L2 cache.
class Pipeline {
    Piece* ring;  // STAGES chunks of rows, then STAGES of centroids
    const Operands& operands;
    int row_tile;
    int tile = 0, step = 0;  // to fetch next
    unsigned n_fetched = 0;

    __device__ Pipeline(Piece* ring, const Operands& operands, int row_tile)
        : ring(ring), operands(operands), row_tile(row_tile) {
#pragma unroll 1
        for (int stage = 1; stage < STAGES; ++stage) fetch();
    }

    __device__ bool holds_rows() const { return operands.n_steps() <= STAGES; }

    __device__ Piece* row_slot(unsigned count, int step) const {
        return ring + (holds_rows() ? step : count % STAGES) * PIECES_PER_CHUNK;
    }
    __device__ Piece* centroid_slot(unsigned count) const {
        return ring + (STAGES + count % STAGES) * PIECES_PER_CHUNK;
    }

    __device__ static void copy(Piece* slot, const Piece* chunk) {
#pragma unroll
        for (int i = 0; i < PIECES_PER_CHUNK; i += SCREEN_THREADS) {
            start_copy(slot + threadIdx.x + i, chunk + threadIdx.x + i);
        }
    }

    __device__ void fetch() {
        if (tile < operands.n_tiles) {
            if (tile == 0 || !holds_rows()) {
                Piece* slot = row_slot(n_fetched, step);
                if (IS_IN_PLACE) operands.start_copying<SCREEN_THREADS>(slot, row_tile, step);
                else copy(slot, operands.row_chunk(row_tile, step));
            }
            copy(centroid_slot(n_fetched), operands.centroid_chunk(tile, step));
            if (++step == operands.n_steps()) step = 0, ++tile;
        }
        ++n_fetched;
        close_copy_group();  // even if empty, so that a wait always counts back the same way
    }

  public:
    // Call `sweep(pipeline, row_tile)` for each of this block's tiles of rows.
    template <typename Sweep>
    __device__ static void run(Piece* ring, const Operands& operands, int n_row_tiles,
                               Sweep sweep) {
        for (int row_tile = blockIdx.x; row_tile < n_row_tiles; row_tile += gridDim.x) {
            Pipeline pipeline(ring, operands, row_tile);
            sweep(pipeline, row_tile);
            __syncthreads();  // the next tile overwrites the ring
        }
    }

    __device__ void multiply_next(Products& products) {
        products = {};
#pragma unroll 1
        for (int i = 0; i < operands.n_steps(); ++i) {
            await_copy_groups<STAGES - 2>();
            __syncthreads();  // this step's chunks are whole, and the last step's slots are free
            fetch();
            add_chunk(products, row_slot(n_fetched - STAGES, i), centroid_slot(n_fetched - STAGES));
        }
    }
};
