// The kernel that finds the highest and lowest bits that any value has set.

#include "rows.cuh"

constexpr i64 LARGEST_I64 = 0x7fffffffffffffff;

template <typename To, typename From> __device__ inline To recast(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

__device__ unsigned bits_like(float);
__device__ u64 bits_like(double);
using Bits = decltype(bits_like(Real()));

// Raise `*maximum` to the highest `value` of this block, with one global atomic.
__device__ inline void raise_to_highest(i64* maximum, i64 value) {
    constexpr int N_WARPS = BLOCK_SIZE / WARP_SIZE;
    __shared__ i64 of_warp[N_WARPS];
    const Team warp(WARP_SIZE);
    value = warp.maximum(value);
    if (warp.member == 0) of_warp[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int other = 1; other < N_WARPS; ++other) value = max(value, of_warp[other]);
        atomicMax(maximum, value);
    }
    __syncthreads();  // the next call overwrites of_warp
}

// found[0] gets the bits of the largest size: as integers they sort like sizes, with NaN last.
// found[1] gets LARGEST_I64 less the bits of the lowest set bit's worth. Both start at zero.
KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
measure_extent(const Value* values, const double* divisors, i64 n, i64 d, i64* found) {
    const Rows rows{values, divisors, d};
    const i64 count = n * d;
    const bool is_aligned = Run<Value>::is_aligned(values, 0);
    Bits largest = 0;
    Real finest = infinity();
    for (i64 i = thread_number() * RUN; i < count; i += thread_count() * RUN) {
        const auto run = is_aligned && i + RUN <= count
                             ? Run<Value>::at<true>(values + i)
                             : Run<Value>::at<false>(values + i, int(min(count - i, i64(RUN))));
        i64 row = i / d;
        int column = int(i % d);
#pragma unroll
        for (const Value stored : run.values) {
            const Real size = fabs(widen<Real>(rows[row].canonical(stored, column)));
            if (++column == d) column = 0, row = min(row + 1, n - 1);
            const auto bits = recast<Bits>(size);
            // Clearing the lowest set bit takes away its worth; from a power of two, at least half.
            const Real taken = size - recast<Real>(bits & (bits - 1));
            if (size > 0) finest = min(finest, taken + taken < size ? taken : size);
            largest = max(largest, bits);
        }
    }
    raise_to_highest(found, __double_as_longlong(recast<Real>(largest)) & LARGEST_I64);
    raise_to_highest(found + 1, LARGEST_I64 - __double_as_longlong(finest));
}
