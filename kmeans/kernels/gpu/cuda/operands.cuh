// What the tensor screen multiplies: packed centroids, and rows that are packed or lie in place.
#pragma once

#include "tiles.cuh"

// With no parts packed, the rows' `pairs` are a float16 array, whose width is whole chunks.
constexpr bool IS_IN_PLACE = N_PARTS == 0;

struct Packed {
    const unsigned* pairs;
    const float* terms;
    int n_parts;

    __device__ const Terms* terms_of(i64 tile) const {
        return reinterpret_cast<const Terms*>(terms) + tile * TILE;
    }
};

// A tile of rows meets a tile of centroids in steps, each of which multiplies two chunks.
// Split, the steps are high × low, low × high, and last high × high.
struct Operands {
    Packed rows, centroids;
    int n_tiles, n_chunks, n_parts;
    const int* open_rows;
    int n_open;

    // The number in the slab of the row at place `i` of the queue. The last fills up its tile.
    __device__ int row_at(int i) const { return open_rows[min(i, n_open - 1)]; }

    __device__ Terms row_terms(int i) const {
        return rows.terms_of(0)[IS_IN_PLACE ? row_at(i) : i];
    }

    __device__ int n_steps() const { return n_parts == 1 ? n_chunks : 3 * n_chunks; }

    __device__ const Piece* row_chunk(int tile, int step) const {
        return chunk(rows, tile, step < 2 * n_chunks ? step : step - 2 * n_chunks);
    }

    // In its stead, N_THREADS copy a chunk of rows that lie in place, into the order of tiles.cuh.
    template <int N_THREADS> __device__ void start_copying(Piece* slot, int tile, int step) const {
        constexpr int STRIDE = N_THREADS / PIECES, AHEAD = N_THREADS > WARP_SIZE ? 4 : 8;
        const int own = threadIdx.x % N_THREADS / PIECES, piece = threadIdx.x % PIECES;
        const Piece* column = reinterpret_cast<const Piece*>(rows.pairs) + step * PIECES + piece;
#pragma unroll 1
        for (int first = own; first < TILE; first += AHEAD * STRIDE) {
            int numbers[AHEAD];  // read together, as no read can pass a copy
#pragma unroll
            for (int i = 0; i < AHEAD; ++i) numbers[i] = row_at(tile * TILE + first + i * STRIDE);
#pragma unroll
            for (int i = 0; i < AHEAD; ++i) {  // the swizzle repeats within a stride
                Piece* place = slot + place_of(first, piece) + i * N_THREADS;
                start_copy(place, column + i64(numbers[i]) * (n_chunks * PIECES));
            }
        }
    }

    __device__ const Piece* centroid_chunk(int tile, int step) const {
        const int low_then_high = step < n_chunks ? step + n_chunks : step - n_chunks;
        const int high = step < n_chunks ? step : step - 2 * n_chunks;
        return chunk(centroids, tile, n_parts == 1 || step >= 2 * n_chunks ? high : low_then_high);
    }

    __device__ const Piece* chunk(const Packed& vectors, i64 tile, int number) const {
        const i64 position = tile * vectors.n_parts * n_chunks + number;
        return reinterpret_cast<const Piece*>(vectors.pairs) + position * PIECES_PER_CHUNK;
    }
};
