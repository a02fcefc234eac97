// The types in which rows are stored, and how values are read and converted.
#pragma once

#include "instructions.cuh"
#include "team.cuh"

// The upper half of a float.
struct BFloat {
    unsigned short bits;
};

// In the order of STORAGE_TYPES. `Real` is the narrowest float that holds each value exactly.
template <typename Stored, typename Exact> struct Types {
    using Value = Stored;
    using Real = Exact;
};
template <int code> struct Storage;
template <> struct Storage<0> : Types<float, float> {};
template <> struct Storage<1> : Types<double, double> {};
template <> struct Storage<2> : Types<Half, float> {};
template <> struct Storage<3> : Types<unsigned char, float> {};
template <> struct Storage<4> : Types<signed char, float> {};
template <> struct Storage<5> : Types<unsigned short, float> {};
template <> struct Storage<6> : Types<short, float> {};
template <> struct Storage<7> : Types<unsigned int, double> {};
template <> struct Storage<8> : Types<int, double> {};
template <> struct Storage<9> : Types<BFloat, float> {};

using Value = Storage<STORAGE_CODE>::Value;
using Real = Storage<STORAGE_CODE>::Real;

template <typename To = double, typename Number> __device__ inline To widen(Number value) {
    return value;
}
template <typename To = double> __device__ inline To widen(Half value) { return to_float(value); }
template <typename To = double> __device__ inline To widen(BFloat value) {
    return __int_as_float(int(unsigned(value.bits) << 16));
}

// Eight consecutive values. They are read in as few accesses as their alignment allows.
template <typename Number> struct Run {
    static constexpr int LENGTH = 8;
    static constexpr int AT_ONCE = sizeof(Number) > 2 ? 16 / sizeof(Number) : LENGTH;

    Number values[LENGTH];

    // Whether every run of these rows may be read as ALIGNED.
    __device__ static bool is_aligned(const Number* rows, i64 d) {
        return d % AT_ONCE == 0 && reinterpret_cast<u64>(rows) % sizeof(Words) == 0;
    }

    // The first `count` values at `from`, if there are any, and then zeros.
    template <bool ALIGNED> __device__ static Run at(const Number* from, int count = LENGTH) {
        Run run;
#pragma unroll
        for (int i = 0; i < LENGTH; i += ALIGNED ? AT_ONCE : 1) {
            if constexpr (ALIGNED) {
                const Words words = i < count ? *reinterpret_cast<const Words*>(from + i) : Words{};
                memcpy(run.values + i, &words, sizeof words);
            } else {
                run.values[i] = i < count ? from[i] : Number{};
            }
        }
        return run;
    }

  private:
    struct alignas(AT_ONCE * sizeof(Number)) Words {
        unsigned words[AT_ONCE * sizeof(Number) / 4];
    };
};

constexpr int RUN = Run<Value>::LENGTH;

// A finite double's size is significand * 2**(exponent - 1075).
struct Parts {
    int exponent;
    i64 significand;
};

__device__ inline Parts parts_of(double value) {
    const i64 bits = __double_as_longlong(value);
    const int field = int(bits >> 52 & 0x7ff);
    const i64 fraction = bits & ((1LL << 52) - 1);
    return field == 0 ? Parts{1, fraction} : Parts{field, fraction | 1LL << 52};
}
