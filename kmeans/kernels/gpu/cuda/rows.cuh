// Canonical rows as kernels read them: as they are stored, or divided on the way. See divided.py.
#pragma once

#include "values.cuh"

enum Division { UNDIVIDED, BY_ROW, BY_COLUMN };  // as in compiler.py
#ifndef DIVISION
#define DIVISION UNDIVIDED
#endif

// A second launch bound, where 0 is none. Dividing takes registers that the compiler would spill.
#define BLOCKS_UNLESS_DIVIDING(n_blocks) (DIVISION == UNDIVIDED ? n_blocks : 1)

template <typename Quotient> struct DivisorFor;

template <> struct alignas(16) DivisorFor<double> {
    double size, factor;

    __device__ static DivisorFor of(double size, double factor) { return {size, factor}; }

    __device__ double quotient(double value) const { return value * factor / size; }
};

// A canonical float is the float64 quotient, rounded again. Most cards are 64 times slower in
// float64, so that is left to one value in about a million.
//
// Within the limits of 2**±100, `product + rest` is off the float64 quotient by under 2**-45 of
// itself: 2**-47 each for the reciprocal, the last FMA and underflow. The margin is 2**-44, of
// which its own rounding takes 2**-47. If both ends of that range round to one float, so does all
// between them. A zero may lose its sign.
template <> struct alignas(16) DivisorFor<float> {
    double size;
    float high, low;  // of its reciprocal; NaN beyond the limits

    __device__ static DivisorFor of(double size, double) {
        const double reciprocal = size > 0x1p-100 && size < 0x1p100 ? 1 / size : infinity() * 0.0;
        return {size, float(reciprocal), float(reciprocal - float(reciprocal))};
    }

    __device__ float quotient(float value) const {
        const float product = value * high, rest = fmaf(value, low, fmaf(value, high, -product));
        const float one_end = product + fmaf(product, 0x1p-44f, rest);
        const float other_end = product + fmaf(product, -0x1p-44f, rest);
        const bool is_sure = one_end == other_end && (fabs(product) > 0x1p-100f || value == 0);
        return __builtin_expect(is_sure, true) ? one_end : float(value / size);
    }
};

using Divisor = DivisorFor<Real>;

// A row or a centroid; or padding, if `values` is null.
template <typename Stored, Division division = UNDIVIDED> struct Vector {
    const Stored* values;
    const Divisor* divisors;  // its own one, or those of all the columns in whole chunks

    // Feature j, of which the `stored` value has been read.
    template <typename Number> __device__ auto canonical(Number stored, int j) const {
        if constexpr (division == UNDIVIDED) return stored;
        else return divisors[division == BY_COLUMN ? j : 0].quotient(widen<Real>(stored));
    }

    __device__ auto operator[](int j) const { return canonical(values[j], j); }

    // Call `use(j, feature)` for the d features from `first` on, in steps of `stride`. No read can
    // pass a division's branch, so AHEAD of them are started together.
    template <int AHEAD, typename Use>
    __device__ void each(int first, int d, int stride, Use use) const {
        for (int start = first; start < d; start += AHEAD * stride) {
            Stored stored[AHEAD] = {};
#pragma unroll
            for (int i = 0, j = start; i < AHEAD; ++i, j += stride) {
                if (j < d) stored[i] = values[j];
            }
#pragma unroll
            for (int i = 0, j = start; i < AHEAD; ++i, j += stride) {
                if (j < d) use(j, widen(canonical(stored[i], j)));
            }
        }
    }
};

using Row = Vector<Value, DIVISION>;

struct Rows {
    const Value* values;
    const double* divisors;  // null if UNDIVIDED
    i64 d;

    __device__ Row operator[](i64 i) const {
        const Divisor* first = reinterpret_cast<const Divisor*>(divisors);
        return {values + i * d, DIVISION == BY_ROW ? first + i : first};
    }
};
