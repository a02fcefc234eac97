// Bounds that let a row skip the search (Hamerly's).
//
// Each row keeps an upper bound on the distance to its own centroid, and a lower bound on the
// distance to every other. These are plain distances, not squared, in the scale s of screen.py.
// When centroids move, the triangle inequality lets the first grow by at most its centroid's
// shift, and the second fall by at most the largest shift.
//
// Why a skipped row keeps its label. s² times a canonical distance is within a factor 1 + 2**-35,
// plus 2**-114, of the true square. `above` and `below` step outward by a factor 1 + 2**-20, plus
// 2**-50. That covers this error and their own three roundings with half of each margin to spare,
// and moving a bound rounds outward again. So a lower bound above the upper bound means that every
// other canonical distance is strictly above the own centroid's.
#pragma once

constexpr float UP = 1 + 0x1p-20f, DOWN = 1 - 0x1p-20f, MARGIN = 0x1p-50f;

__device__ inline float root(double square) { return sqrtf(fmaxf(float(square), 0)); }
__device__ inline float above(double square) { return root(square) * UP + MARGIN; }
__device__ inline float below(double square) { return root(square) * DOWN - MARGIN; }

// A screen's e and t, as in screen.py. Its scores lack the row's own term.
struct Errors {
    double e, t;

    __device__ float bias(double norm) const { return float((1 - e) * norm - t); }

    // A score above this rules its centroid out, given the `lowest` score and that one's bias.
    // The terms are 1 - e times the norms, which 1 + 2e more than makes up for.
    __device__ double limit(float lowest, double row_term, float leader_bias) const {
        return lowest + 2 * (e * (1 + 2 * e) * (row_term + leader_bias + t) + t);
    }
};

struct Bounds {
    int* labels;
    float* upper;
    float* lower;

    // If the `second` score is not above the limit, this holds for the centroids that are.
    __device__ void record(int row, int label, double limit, float second, double row_term) const {
        labels[row] = label;
        upper[row] = above(limit + row_term);
        lower[row] = below((second > limit ? second : limit) + row_term);
    }
};
