// C++ wrappers of PTX instructions, as CUDA's own headers are not there at run time.
#pragma once

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HAS_WARPGROUPS  // Hopper's own instructions, which warpgroups.cuh adds
#endif

struct Half {
    unsigned short bits;
};

__device__ inline float to_float(Half value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

__device__ inline Half to_half(float value) {
    Half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

// (bits & mask) | low, in the one instruction that the compiler does not find by itself.
__device__ inline int mask_and_set(int bits, int mask, int low) {
    int result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(low));
    return result;
}

// Eight halves, which one instruction moves. A pair has its first half in the low bits.
struct alignas(16) Piece {
    unsigned pairs[4];

    __device__ Half at(int i) const {
        return {static_cast<unsigned short>(pairs[i / 2] >> i % 2 * 16)};
    }
};

#if __CUDA_ARCH__ >= 800

// A warp adds a (16, 16) by (16, 8) product to its sums. Lane 4g + t gives four features of column
// g, and the same of rows g and g + 8. It keeps those rows' columns 2t and 2t + 1.
__device__ inline void multiply_add(float* sums, const unsigned* top, const unsigned* bottom,
                                    const unsigned* column) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(column[0]), "r"(column[1]));
}

__device__ inline void start_copy(Piece* shared, const Piece* global) {
    const unsigned to = unsigned(__cvta_generic_to_shared(shared));
    const unsigned long long from = __cvta_generic_to_global(global);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(to), "l"(from) : "memory");
}

__device__ inline void close_copy_group() {
    asm volatile("cp.async.commit_group;" : : : "memory");
}

// Wait until at most `N_PENDING` of this thread's latest groups are unfinished.
template <int N_PENDING> __device__ inline void await_copy_groups() {
    asm volatile("cp.async.wait_group %0;" : : "n"(N_PENDING) : "memory");
}

#else  // older cards copy at once

__device__ inline void start_copy(Piece* shared, const Piece* global) { *shared = *global; }
__device__ inline void close_copy_group() {}
template <int N_PENDING> __device__ inline void await_copy_groups() {}

#endif
