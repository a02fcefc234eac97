// The lowest few scores that a thread has seen for a row, and a floor under all its others.
//
// A key is a score whose five lowest bits are replaced by its position among the thread's
// centroids in the tile. Minimum and maximum then sort positions along with scores, with no branch.
#pragma once

#include "products.cuh"
#include "queue.cuh"

constexpr int POSITION_MASK = OWN_CENTROIDS - 1;
constexpr int LISTED = MAX_CANDIDATES / THREADS_PER_ROW;

// The lowest DEPTH keys of one tile, in order.
template <int DEPTH> struct LowestKeys {
    float keys[DEPTH];

    __device__ LowestKeys() {
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) keys[i] = infinity();
    }

    __device__ void offer(float score, int position) {
        float key = __int_as_float(mask_and_set(__float_as_int(score), ~POSITION_MASK, position));
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const float higher = fmaxf(keys[i], key);
            keys[i] = fminf(keys[i], key);
            key = higher;
        }
    }
};

struct Shortlist {
    float keys[LISTED];  // in order
    int tiles[LISTED];
    float floor;  // no key that is not listed is lower

    __device__ Shortlist() : floor(infinity()) {
#pragma unroll
        for (int i = 0; i < LISTED; ++i) keys[i] = infinity(), tiles[i] = 0;
    }

    // The last of a tile's lowest keys stands for all that were dropped there.
    template <int DEPTH> __device__ void merge(const LowestKeys<DEPTH>& lowest, int tile) {
#pragma unroll
        for (int i = 0; i < DEPTH - 1; ++i) insert(lowest.keys[i], tile);
        floor = fminf(floor, lowest.keys[DEPTH - 1]);
    }

    __device__ void insert(float key, int tile) {
#pragma unroll
        for (int i = 0; i < LISTED; ++i) {
            const bool is_lower = key < keys[i];
            const float higher = is_lower ? keys[i] : key;
            const int its_tile = is_lower ? tiles[i] : tile;
            if (is_lower) keys[i] = key, tiles[i] = tile;
            key = higher, tile = its_tile;
        }
        floor = fminf(floor, key);
    }

    __device__ int centroid(int i) const {
        return tiles[i] * TILE + own_centroid(__float_as_int(keys[i]) & POSITION_MASK);
    }
};
