// Hopper's PTX instructions, on the terms of ptx.h: from the manual, and as late as they may be.
#pragma once

#include "ptx.h"

namespace hopper {

struct BulkCopy {
    unsigned to, size;
    const char* from;
};

// "Parallel Synchronization and Communication Instructions: mbarrier"
struct Barrier {
    unsigned address;
    int n_expected, n_pending, n_bytes, phase;
    BulkCopy copies[8];  // these land only when somebody waits
    unsigned n_copies, waiting[fibers::MAX_THREADS], n_waiting;

    void wake_all() {
        while (n_waiting) fibers::wake(waiting[--n_waiting]);
    }

    void end_phase_if_complete() {
        if (n_pending < 0) fibers::fail("a barrier has too many arrivals");
        if (n_pending || n_bytes) return;
        ++phase, n_pending = n_expected;
        wake_all();
    }

    void land_copies() {
        while (n_copies) {
            const BulkCopy copy = copies[--n_copies];
            __builtin_memcpy(ptx::shared + copy.to, copy.from, copy.size);
            n_bytes -= copy.size;
            end_phase_if_complete();
        }
    }
};

static Barrier barriers[32];
static unsigned n_barriers;

static Barrier& barrier_at(unsigned address) {
    for (unsigned i = 0; i < n_barriers; ++i) {
        if (barriers[i].address == address) return barriers[i];
    }
    fibers::fail("a barrier is used before it is set up");
    return barriers[0];
}

// One thread's share of D = A B + D, which is worked out only when the thread waits for it.
struct Product {
    float* d[128];
    float c[128];  // in the meantime D holds NaN
    unsigned long long a, b;
    bool adds;
    int group;
};

struct Products {
    Product pending[4];
    int n_pending, n_groups;
    bool is_fenced;
};

static Products products[fibers::MAX_THREADS];

// "Matrix Descriptor Format", and the canonical K-major layouts. Returns whether any is not zero.
static bool read_vector(unsigned long long descriptor, int vector, float (&values)[16]) {
    const unsigned start = (descriptor & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    const unsigned mode = descriptor >> 62, width = 256 >> mode;  // of the swizzle, in bytes
    if (mode == 0 || descriptor >> 49 & 7) fibers::fail("only plain swizzled layouts are emulated");
    unsigned registers[8], any = 0;
    for (unsigned half = 0; half < 2; ++half) {
        unsigned address = start + vector / 8 * stride + vector % 8 * width + half * 16;
        address ^= address >> 7 << 4 & (width - 1);
        if (address + 16 > ptx::shared_bytes) fibers::fail("a matrix ends outside shared memory");
        __builtin_memcpy(registers + 4 * half, ptx::shared + address, 16);
    }
    for (unsigned pair : registers) any |= pair & 0x7fff7fff;
    for (int i = 0; any && i < 16; ++i) values[i] = ptx::element(registers, i);
    return any;
}

// "Matrix Fragments for wgmma.mma_async.m64nNk16"
static void multiply(Product& product) {
    const int warp = threadIdx.x / 32 % 4, group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
    float a[2][16], b[16];
    const bool is_used[] = {read_vector(product.a, 16 * warp + group, a[0]),
                            read_vector(product.a, 16 * warp + group + 8, a[1])};
    if (!product.adds) __builtin_memset(product.c, 0, sizeof product.c);
    for (int i = 0; i < 128 && (is_used[0] || is_used[1]); i += i % 2 ? 3 : 1) {
        if (!read_vector(product.b, i / 4 * 8 + in_group * 2 + i % 2, b)) continue;
        for (int lower = 0; lower < 2; ++lower) {
            float& sum = product.c[i + 2 * lower];
            if (is_used[lower]) sum = ptx::truncating_dot(a[lower], b, sum);
        }
    }
}

static void reset() {
    ptx::reset();
    n_barriers = 0;
    for (unsigned i = 0; i < blockDim.x; ++i) products[i].n_pending = 0;
}

}  // namespace hopper

namespace ptx {

inline void setp_ne_b32(bool& result, int a, int b) { result = a != b; }
inline void selp_b32(int& result, int a, int b, bool first) { result = first ? a : b; }
inline void fence_proxy_async_shared_cta() {}
inline void setmaxnreg_dec_sync_aligned_u32(int) {}
inline void setmaxnreg_inc_sync_aligned_u32(int) {}

inline void mbarrier_init_shared_cta_b64(unsigned address, int count) {
    if (address % 8 || address + 8 > shared_bytes) fibers::fail("a barrier is out of place");
    hopper::barriers[hopper::n_barriers++] = {address, count, count};
}

inline void mbarrier_arrive_expect_tx_shared_cta_b64(unsigned address, int n_bytes) {
    hopper::Barrier& barrier = hopper::barrier_at(address);
    barrier.n_bytes += n_bytes, --barrier.n_pending;
    barrier.end_phase_if_complete();
}

inline void mbarrier_arrive_shared_cta_b64(unsigned address) {
    mbarrier_arrive_expect_tx_shared_cta_b64(address, 0);
}

inline void mbarrier_try_wait_parity_shared_cta_b64(bool& has_ended, unsigned address, int parity) {
    hopper::Barrier& barrier = hopper::barrier_at(address);
    barrier.land_copies();
    has_ended = barrier.phase % 2 != parity;
    if (has_ended) return;
    barrier.waiting[barrier.n_waiting++] = threadIdx.x;
    fibers::sleep();
}

inline void cp_async_bulk_shared_cluster_global_mbarrier_complete_tx_bytes(
    unsigned to, unsigned long long from, unsigned size, unsigned address) {
    if ((to | from | size) % 16) fibers::fail("a bulk copy is not aligned");
    if (to + size > shared_bytes) fibers::fail("a copy ends outside shared memory");
    hopper::Barrier& barrier = hopper::barrier_at(address);
    barrier.copies[barrier.n_copies++] = {to, size, reinterpret_cast<const char*>(from)};
    __builtin_memset(shared + to, 0xff, size);
    barrier.wake_all();
}

// "sync" and "aligned": a whole warp comes to each of these together.
inline void wgmma_fence_sync_aligned() {
    __ballot_sync(~0u, 0);
    hopper::products[threadIdx.x].is_fenced = true;
}

template <typename... Operands>
void wgmma_mma_async_sync_aligned_m64n256k16_f32_f16_f16(Operands&&... given) {
    hopper::Products& own = hopper::products[threadIdx.x];
    if (!own.is_fenced) fibers::fail("a product starts with no fence");
    if (own.n_pending == 4) fibers::fail("too many products are pending");
    static_assert(sizeof...(given) == 135);
    void* const operands[] = {&given...};
    const auto at = [&](int i, auto like) { return *static_cast<decltype(like)*>(operands[i]); };
    if (at(131, 0) != 1 || at(132, 0) != 1 || at(133, 0) || at(134, 0)) {
        fibers::fail("negating and transposing are not emulated");
    }
    hopper::Product& product = own.pending[own.n_pending++];
    product.a = at(128, 0ULL), product.b = at(129, 0ULL), product.adds = at(130, false);
    product.group = own.n_groups;
    for (int i = 0; i < 128; ++i) {
        product.c[i] = *(product.d[i] = static_cast<float*>(operands[i]));
        *product.d[i] = __builtin_nanf("");
    }
}

inline void wgmma_commit_group_sync_aligned() { ++hopper::products[threadIdx.x].n_groups; }

// Pending products are taken to share their registers, so each hands its sums to the next.
inline void wgmma_wait_group_sync_aligned(int n_latest) {
    hopper::Products& own = hopper::products[threadIdx.x];
    while (own.n_pending && own.pending[0].group < own.n_groups - n_latest) {
        hopper::Product& done = own.pending[0];
        hopper::multiply(done);
        for (int i = 0; i < 128; ++i) {
            (own.n_pending > 1 ? own.pending[1].c[i] : *done.d[i]) = done.c[i];
        }
        __builtin_memmove(own.pending, own.pending + 1, --own.n_pending * sizeof done);
    }
    own.is_fenced = own.n_pending > 0;
    __ballot_sync(~0u, 0);
}

}  // namespace ptx
