// Centre and scale rows and centroids for the screens: the frame of exact/screen.py.
#pragma once

#include "values.cuh"

// Padding's score. Infinity would turn into NaN when a position is put in its low bits.
constexpr float OUT_OF_REACH = 0x1p126f;

struct Frame {
    int d;
    Real scale;
    const Real* centre;  // padded with zeros to whole chunks

    __device__ Frame(i64 d, double scale, const Real* centre)
        : d(int(d)), scale(Real(scale)), centre(centre) {}

    // Features j to j + 7 of `vector`, centred and scaled with one rounding to `Result`.
    template <typename Result, bool ALIGNED, typename Number>
    __device__ Run<Result> centred(const Number* vector, int j) const {
        const auto given = Run<Number>::template at<ALIGNED>(vector + j, d - j);
        const auto origin = Run<Real>::at<true>(centre + j);
        Run<Result> result;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Result value = widen<Result>(given.values[i]);
            result.values[i] = fused(value, Result(scale), -Result(origin.values[i]));
        }
        return result;
    }
};

template <typename Number> __device__ inline void add_squares(Number& sum, const Run<Number>& run) {
#pragma unroll
    for (int i = 0; i < RUN; ++i) sum = fused(run.values[i], run.values[i], sum);
}
