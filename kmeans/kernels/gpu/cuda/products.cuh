// The dot products that one thread keeps in its registers, as the matrix instructions leave them.
//
// Lane 4g + t of a warp has rows g, g + 8 and so on, and of every eight centroids 2t and 2t + 1.
// A warp takes 32 rows and one tile of centroids or, on Hopper, 16 rows and two tiles.
#pragma once

#include "tiles.cuh"

#ifdef HAS_WARPGROUPS
constexpr int OWN_ROWS = 2, TILES_AT_ONCE = 2;
#else
constexpr int OWN_ROWS = 4, TILES_AT_ONCE = 1;
#endif
constexpr int THREADS_PER_ROW = 4;
constexpr int OWN_CENTROIDS = TILE / THREADS_PER_ROW;  // in each tile

// Where in its tile this thread's row `r`, or centroid `c`, is.
__device__ inline int own_row(int r) {
    return (threadIdx.x / WARP_SIZE * OWN_ROWS + r) * 8 + threadIdx.x % WARP_SIZE / 4;
}
__device__ inline int own_centroid(int c) { return int(threadIdx.x % 4) * 2 + c / 2 * 8 + c % 2; }

struct Products {
    float sums[128];

    __device__ float& at(int r, int tile, int c) {
        return sums[(r / 2 + tile) * 64 + c / 2 * 4 + r % 2 * 2 + c % 2];
    }
};
