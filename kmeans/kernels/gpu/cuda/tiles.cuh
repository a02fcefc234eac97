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
