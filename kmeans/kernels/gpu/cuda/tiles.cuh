// How rows and centroids are packed for tensor cores: as (tiles, parts, chunks) of TILE × CHUNK
// halves, so that what a block copies in one step is contiguous. The parts are the high halves
// and, for the split screen, the low ones. Centroids always have both. Padding is zero.
#pragma once

#include "instructions.cuh"
#include "team.cuh"

constexpr int TILE = 128;             // vectors; all three as in tensor_screen.py
constexpr int CHUNK = 32;             // features
constexpr float PACKED_NORM = 16800;  // L
constexpr int PIECES = CHUNK / 8;
constexpr int PIECES_PER_CHUNK = TILE * PIECES;

// Where a vector's piece lies in its chunk: PTX's 64-byte swizzle, which avoids bank conflicts.
__device__ inline int place_of(int vector, int piece) {
    return vector * PIECES + (piece ^ vector / 2 % PIECES);
}

// What turns a dot product of halves into a score. See tensor_screen.py.
struct alignas(8) Terms {
    float unit;  // p
    float bias;  // f((1 - e)|b|² - t)
};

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

    __device__ int n_steps() const { return n_parts == 1 ? n_chunks : 3 * n_chunks; }

    __device__ const Piece* row_chunk(int tile, int step) const {
        return chunk(rows, tile, step < 2 * n_chunks ? step : step - 2 * n_chunks);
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
