// Teams of threads, and launch bounds. Kernels loop over their items, so any grid size is correct.
#pragma once

using i64 = long long;
using u64 = unsigned long long;

constexpr int WARP_SIZE = 32;
constexpr int BLOCK_SIZE = 256, LARGEST_BLOCK = 1024;  // both as in launch.py

// The bound makes the compiler use no more registers than such a block may have.
#define KERNEL_OF(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define KERNEL KERNEL_OF(BLOCK_SIZE)
// A second bound is the blocks that should share a multiprocessor. Left to choose that, the
// compiler spills some kernels' registers to fit one more.

__device__ inline float infinity() { return __int_as_float(0x7f800000); }

__device__ inline float fused(float a, float b, float c) { return fmaf(a, b, c); }
__device__ inline double fused(double a, double b, double c) { return fma(a, b, c); }

// An atomic maximum of doubles that are not negative, and so sort as their bits do.
__device__ inline void raise_to(double* largest, double value) {
    atomicMax(reinterpret_cast<i64*>(largest), __double_as_longlong(value));
}

__device__ inline i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

// Neighbouring threads of one warp that take an item together, so that their reads coalesce.
// All of a team must reach each exchange and vote; the warp's other teams may be elsewhere.
struct Team {
    int size;       // a power of two, at most WARP_SIZE
    int member;     // this thread's place in the team
    int first_lane;
    unsigned lanes;

    __device__ explicit Team(i64 n_threads)
        : size(int(n_threads)),
          member(threadIdx.x & (size - 1)),
          first_lane(threadIdx.x % WARP_SIZE - member),
          lanes(0xffffffffu >> (WARP_SIZE - size) << first_lane) {}

    // A team whose whole warp reaches each exchange together, which makes that cheaper.
    __device__ static Team in_step(int n_threads) {
        Team team(n_threads);
        team.lanes = ~0u;
        return team;
    }

    __device__ i64 number() const { return thread_number() >> (__ffs(size) - 1); }
    __device__ i64 count() const { return thread_count() >> (__ffs(size) - 1); }

    // The value that member `member ^ step` passes.
    template <typename Number> __device__ Number exchange(Number value, int step) const {
        return __shfl_xor_sync(lanes, value, step);
    }

    // The value that member `other` passes.
    __device__ int from(int other, int value) const {
        return __shfl_sync(lanes, value, first_lane + other);
    }

    // Bit i is member i's answer.
    __device__ unsigned vote(bool answer) const {
        return (__ballot_sync(lanes, answer) & lanes) >> first_lane;
    }

    // Every member gets the same bits. Eight add as ((0+4) + (2+6)) + ((1+5) + (3+7)).
    template <typename Number> __device__ Number sum(Number value) const {
        for (int step = size / 2; step > 0; step /= 2) value += exchange(value, step);
        return value;
    }

    // In a team of four, member i gets the sum of everyone's values[i].
    template <typename Number> __device__ Number own_sum(const Number (&values)[4]) const {
        const auto fold = [&](Number even, Number odd, int step) {
            return (member & step ? odd : even) + exchange(member & step ? even : odd, step);
        };
        return fold(fold(values[0], values[1], 1), fold(values[2], values[3], 1), 2);
    }

    template <typename Number> __device__ Number maximum(Number value) const {
        for (int step = size / 2; step > 0; step /= 2) value = max(value, exchange(value, step));
        return value;
    }

    template <typename Number> __device__ Number minimum(Number value) const {
        return -maximum(-value);
    }
};
