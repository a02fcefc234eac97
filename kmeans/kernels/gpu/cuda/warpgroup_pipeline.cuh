// The tensor screen's matrix product on Hopper. One thread keeps a ring in shared memory full,
// running on from one tile of rows into the next. Two warpgroups take half of the rows each. They
// keep out of step, so that the tensor cores work for one while the other ranks its scores.
// A bulk copy cannot gather, so rows that lie in place are copied by three more warps.
#pragma once

#include "operands.cuh"
#include "products.cuh"
#include "warpgroups.cuh"

constexpr int SCREEN_THREADS = 3 * WARPGROUP;  // as in tensor_screen.py, like the ring's size
constexpr int STAGES = 6, ROW_SLOTS = 28 - STAGES * TILES_AT_ONCE;
constexpr int LEAD = 4;  // the steps that a warpgroup takes before the other may start its tile
constexpr int COPYING_WARPS = 3;  // they take the stages in turns, and each always the same ones
constexpr int CHUNK_BYTES = PIECES_PER_CHUNK * sizeof(Piece);

// The ring, and one thread's place in it.
struct Ring {
    unsigned start;
    int n_steps;
    int stage = 0, parity = 0, first_row_slot = 0;

    __device__ Barrier barrier(int number) const {
        return {start + (STAGES * TILES_AT_ONCE + ROW_SLOTS) * CHUNK_BYTES + 8 * number};
    }
    __device__ Barrier filled(int stage) const { return barrier(stage); }
    __device__ Barrier emptied(int stage) const { return barrier(STAGES + stage); }
    __device__ Barrier turn_of(int warpgroup) const { return barrier(2 * STAGES + warpgroup); }

    __device__ unsigned centroids() const { return start + stage * TILES_AT_ONCE * CHUNK_BYTES; }

    // As many chunks of rows as fit are fetched once and held, and the rest come with each stage.
    // Either way a slot is filled at least STAGES steps after its last use, which is then over.
    __device__ bool holds(int step) const {
        return n_steps <= ROW_SLOTS || step < ROW_SLOTS - STAGES;
    }
    __device__ bool lacks_rows(int tile, int step) const { return tile == 0 || !holds(step); }
    __device__ unsigned rows(int step) const {
        const unsigned slot = holds(step) ? first_row_slot + step : ROW_SLOTS - STAGES + stage;
        return start + (STAGES * TILES_AT_ONCE + slot % ROW_SLOTS) * CHUNK_BYTES;
    }

    __device__ void next_stage() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
    __device__ void next_rows() {
        if (n_steps <= ROW_SLOTS) first_row_slot = (first_row_slot + n_steps) % ROW_SLOTS;
    }
};

class Pipeline {
    Ring ring;
    int warpgroup, turn_parity;

    __device__ Pipeline(Ring ring, int warpgroup)
        : ring(ring), warpgroup(warpgroup), turn_parity(warpgroup == 0) {}

    __device__ static void arrive_as_warp(Barrier barrier) {
        if (threadIdx.x % WARP_SIZE == 0) barrier.arrive();
    }

    __device__ static void fetch(Ring& ring, const Operands& operands, int row_tile) {
#pragma unroll 1
        for (int tile = 0; tile < operands.n_tiles; tile += TILES_AT_ONCE) {
#pragma unroll 1
            for (int step = 0; step < ring.n_steps; ++step, ring.next_stage()) {
                const bool with_rows = !IS_IN_PLACE && ring.lacks_rows(tile, step);
                const Barrier filled = ring.filled(ring.stage);
                ring.emptied(ring.stage).await(ring.parity ^ 1);
                filled.arrive_expecting((TILES_AT_ONCE + with_rows) * CHUNK_BYTES);
                if (with_rows) {
                    const Piece* chunk = operands.row_chunk(row_tile, step);
                    start_bulk_copy(ring.rows(step), chunk, CHUNK_BYTES, filled);
                }
#pragma unroll
                for (int i = 0; i < TILES_AT_ONCE; ++i) {
                    const Piece* chunk = operands.centroid_chunk(tile + i, step);
                    start_bulk_copy(ring.centroids() + i * CHUNK_BYTES, chunk, CHUNK_BYTES, filled);
                }
            }
        }
    }

    __device__ static void copy_rows(Ring& ring, Piece* shared, const Operands& operands,
                                     int row_tile, int turn) {
#pragma unroll 1
        for (int tile = 0; tile < operands.n_tiles; tile += TILES_AT_ONCE) {
#pragma unroll 1
            for (int step = 0; step < ring.n_steps; ++step, ring.next_stage()) {
                if (ring.stage % COPYING_WARPS != turn) continue;
                ring.emptied(ring.stage).await(ring.parity ^ 1);
                if (ring.lacks_rows(tile, step)) {
                    Piece* slot = shared + (ring.rows(step) - ring.start) / sizeof(Piece);
                    operands.start_copying<WARP_SIZE>(slot, row_tile, step);
                    close_copy_group();
                    await_copy_groups<0>();
                    publish_writes();
                }
                __syncwarp();
                arrive_as_warp(ring.filled(ring.stage));
            }
        }
    }

  public:
    // Call `sweep(pipeline, row_tile)` for each of this block's tiles of rows.
    template <typename Sweep>
    __device__ static void run(Piece* shared, const Operands& operands, int n_row_tiles,
                               Sweep sweep) {
        constexpr int WARPS = WARPGROUP / WARP_SIZE;
        Ring ring{unsigned(__cvta_generic_to_shared(shared)), operands.n_steps()};
        if (threadIdx.x < STAGES) {
            ring.filled(threadIdx.x).set_up(1 + IS_IN_PLACE);
            ring.emptied(threadIdx.x).set_up(2 * WARPS);
        }
        if (threadIdx.x < 2) ring.turn_of(threadIdx.x).set_up(WARPS);
        __syncthreads();

        // The shuffle tells the compiler that a whole warp has the same value.
        const int warpgroup = Team(WARP_SIZE).from(0, threadIdx.x / WARPGROUP);
        if (warpgroup == 2) {
            lower_registers_to<56>();
            const int member = threadIdx.x % WARPGROUP;
            const bool is_copying = IS_IN_PLACE && member >= WARP_SIZE;
            if (member != 0 && !is_copying) return;
            for (int row_tile = blockIdx.x; row_tile < n_row_tiles; row_tile += gridDim.x) {
                if (is_copying) copy_rows(ring, shared, operands, row_tile, member / WARP_SIZE - 1);
                else fetch(ring, operands, row_tile);
                ring.next_rows();
            }
        } else {
            raise_registers_to<224>();  // the three warpgroups began with 168 each
            Pipeline pipeline(ring, warpgroup);
            for (int row_tile = blockIdx.x; row_tile < n_row_tiles; row_tile += gridDim.x) {
                sweep(pipeline, row_tile);
                pipeline.ring.next_rows();
            }
        }
    }

    __device__ void multiply_next(Products& products) {
        ring.turn_of(warpgroup).await(turn_parity);
        turn_parity ^= 1;
        int last_stage = 0;
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
        // The first product overwrites these. If they were unset, ptxas would serialize products.
#pragma unroll
        for (float& sum : products.sums) sum = 0;
#endif
#pragma unroll 1
        for (int step = 0; step < ring.n_steps; ++step, ring.next_stage()) {
            const u64 rows = matrix_at(ring.rows(step) + warpgroup * CHUNK_BYTES / 2);
            const u64 centroids = matrix_at(ring.centroids());
            ring.filled(ring.stage).await(ring.parity);
            begin_products();
            start_product(products.sums, rows, centroids, step);
            start_product(products.sums, rows + 2, centroids + 2, true);  // two pieces on
            close_product_group();
            if (step + 1 == min(ring.n_steps, LEAD)) arrive_as_warp(ring.turn_of(1 - warpgroup));
            await_product_groups<1>();
            if (step > 0) arrive_as_warp(ring.emptied(last_stage));
            last_stage = ring.stage;
        }
        await_product_groups<0>();
        arrive_as_warp(ring.emptied(last_stage));
#pragma unroll
        for (float& sum : products.sums) read_from_here(sum);
    }
};
