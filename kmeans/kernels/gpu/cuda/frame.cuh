// Centre and scale rows and centroids for the screens: the frame of exact/screen.py.
#pragma once

#include "rows.cuh"

// Padding's score. Infinity would turn into NaN when a position is put in its low bits.
constexpr float OUT_OF_REACH = 0x1p126f;

struct Frame {
    int d;
    Real scale;
    const Real* centre;  // padded with zeros to whole chunks

    __device__ Frame(i64 d, double scale, const Real* centre)
        : d(int(d)), scale(Real(scale)), centre(centre) {}

    // Features j to j + 7 of `vector`, as they are stored.
    template <bool ALIGNED, typename Stored, Division division>
    __device__ Run<Stored> read(Vector<Stored, division> vector, int j) const {
        return Run<Stored>::template at<ALIGNED>(vector.values + j, d - j);
    }

    // Those `given` features, centred and scaled with one rounding to `Result`.
    template <typename Result, typename Features, typename Stored>
    __device__ Run<Result> centred(Features vector, int j, const Run<Stored>& given) const {
        const auto origin = Run<Real>::at<true>(centre + j);
        Run<Result> result;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Result value = widen<Result>(vector.canonical(given.values[i], j + i));
            result.values[i] = fused(value, Result(scale), -Result(origin.values[i]));
        }
        return result;
    }
};

template <typename Number> __device__ inline void add_squares(Number& sum, const Run<Number>& run) {
#pragma unroll
    for (int i = 0; i < RUN; ++i) sum = fused(run.values[i], run.values[i], sum);
}
