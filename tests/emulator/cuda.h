// The part of CUDA C++ that the kernels use, for one-dimensional grids.
#pragma once

#include "fibers.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

template <typename To, typename From> To same_bits(From value) {
    To result{};
    __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline int __float_as_int(float value) { return same_bits<int>(value); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline long long clock64() { return 0; }  // the scheduler sees a deadlock at once
static inline void __trap() { fibers::fail("a kernel trapped"); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __frcp_rn(float value) { return 1 / value; }
inline float fabs(float value) { return __builtin_fabsf(value); }
inline double fabs(double value) { return __builtin_fabs(value); }
inline void memcpy(void* to, const void* from, unsigned size) { __builtin_memcpy(to, from, size); }
template <typename Number> Number min(Number a, Number b) { return a < b ? a : b; }
template <typename Number> Number max(Number a, Number b) { return a > b ? a : b; }
extern "C" double fma(double, double, double);
extern "C" double fmin(double, double);
extern "C" double fmax(double, double);
extern "C" float fmaf(float, float, float);
extern "C" float fminf(float, float);
extern "C" float fmaxf(float, float);
extern "C" float sqrtf(float);
extern "C" double sqrt(double);

// No fiber is ever interrupted, so plain updates are atomic.
template <typename Integer> Integer atomicAdd(Integer* address, Integer value) {
    const Integer old = *address;
    *address = old + value;
    return old;
}

template <typename Integer> Integer atomicMax(Integer* address, Integer value) {
    const Integer old = *address;
    *address = max(old, value);
    return old;
}

template <typename Integer> Integer atomicExch(Integer* address, Integer value) {
    const Integer old = *address;
    *address = value;
    return old;
}

template <typename Integer> Integer atomicCAS(Integer* address, Integer expected, Integer value) {
    const Integer old = *address;
    if (old == expected) *address = value;
    return old;
}

namespace meetings {

constexpr int VOTE = -1;

// A thread's part in a shuffle or a vote.
struct Seat {
    unsigned lanes;  // whom it waits for; zero if it is not waiting
    int source;      // the lane whose offer it takes, or VOTE
    unsigned long long offer, result;
};

static Seat seats[fibers::MAX_THREADS];
static unsigned n_at_barrier;

static void reset() {
    for (Seat& seat : seats) seat.lanes = 0;
    n_at_barrier = 0;
}

// Wait until all of `lanes` have come with the same mask and purpose. The last serves them all.
static unsigned long long meet(unsigned lanes, int source, unsigned long long offer) {
    const unsigned lane = threadIdx.x % 32, first = threadIdx.x - lane;
    if (!(lanes >> lane & 1)) fibers::fail("a thread is not in its own mask");
    if (source != VOTE && !(lanes >> source & 1)) fibers::fail("a shuffle reads outside its mask");
    Seat* warp = seats + first;
    warp[lane] = {lanes, source, offer, 0};

    unsigned votes = 0;
    for (unsigned left = lanes; left; left &= left - 1) {
        const int other = __builtin_ctz(left);
        if (warp[other].lanes != lanes || (warp[other].source == VOTE) != (source == VOTE)) {
            fibers::sleep();
            return warp[lane].result;
        }
        votes |= unsigned(warp[other].offer != 0) << other;
    }
    for (unsigned left = lanes; left; left &= left - 1) {
        const unsigned other = __builtin_ctz(left);
        warp[other].result = source == VOTE ? votes : warp[warp[other].source].offer;
        warp[other].lanes = 0;
        if (other != lane) fibers::wake(first + other);
    }
    return warp[lane].result;
}

}  // namespace meetings

template <typename Number> Number __shfl_xor_sync(unsigned lanes, Number value, int step) {
    const int source = threadIdx.x % 32 ^ step;
    return same_bits<Number>(meetings::meet(lanes, source, same_bits<unsigned long long>(value)));
}

static inline int __shfl_sync(unsigned lanes, int value, int source) {
    return int(meetings::meet(lanes, source, unsigned(value)));
}

static inline unsigned __ballot_sync(unsigned lanes, int answer) {
    return meetings::meet(lanes, meetings::VOTE, answer != 0);
}

static inline void __syncwarp() { __ballot_sync(~0u, 0); }

static inline void __syncthreads() {
    if (++meetings::n_at_barrier < blockDim.x) return fibers::sleep();
    meetings::n_at_barrier = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        if (thread != threadIdx.x) fibers::wake(thread);
    }
}
