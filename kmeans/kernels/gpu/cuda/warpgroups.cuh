// C++ wrappers of Hopper's own PTX instructions. Their addresses are offsets into shared memory.
#pragma once

#include "instructions.cuh"
#include "team.cuh"

constexpr int WARPGROUP = 128;  // threads

// Products and bulk copies see this thread's earlier writes to shared memory only after this.
__device__ inline void publish_writes() {
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

// A phase ends once all its arrivals, and all the bytes that it expects, have come.
struct Barrier {
    unsigned address;

    __device__ void set_up(int n_arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(address), "r"(n_arrivals));
        publish_writes();
    }

    __device__ void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(address) : "memory");
    }

    __device__ void arrive_expecting(int n_bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :
                     : "r"(address), "r"(n_bytes)
                     : "memory");
    }

    // Whether a phase of this parity ends soon. Before the first phase, an odd one has ended.
    __device__ bool ends_soon(int parity) const {
        int has_ended;
        asm volatile(
            "{.reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;"
            "selp.b32 %0, 1, 0, ended;}"
            : "=r"(has_ended)
            : "r"(address), "r"(parity)
            : "memory");
        return has_ended;
    }

    // A phase that never ends gives an error after some 30 seconds, and not a card that hangs.
    __device__ void await(int parity) const {
        if (ends_soon(parity)) return;
        for (const i64 start = clock64(); !ends_soon(parity);) {
            if (clock64() - start > 1LL << 36) __trap();
        }
    }
};

__device__ inline void start_bulk_copy(unsigned to, const Piece* global, int n_bytes, Barrier end) {
    const u64 from = __cvta_generic_to_global(global);
    const unsigned barrier = end.address;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(to), "l"(from), "r"(n_bytes), "r"(barrier)
        : "memory");
}

template <int COUNT> __device__ inline void lower_registers_to() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(COUNT));
}

template <int COUNT> __device__ inline void raise_registers_to() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(COUNT));
}

// Describes vectors of 64 bytes, swizzled as in tiles.cuh, whose groups of eight lie side by side.
__device__ inline u64 matrix_at(unsigned address) {
    constexpr u64 SWIZZLE_64_BYTES = 2, GROUP_BYTES = 8 * 64;
    return SWIZZLE_64_BYTES << 62 | GROUP_BYTES / 16 << 32 | 1 << 16 | address % 0x40000 / 16;
}

__device__ inline void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

// A warpgroup starts a (64, 16) by (16, 256) product, which replaces its sums unless it `adds`.
__device__ inline void start_product(float (&s)[128], u64 rows, u64 columns, int adds) {
    asm volatile(
        "{.reg .pred keeps; setp.ne.b32 keeps, %130, 0;"
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
        "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
        "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
        "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "
        "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, "
        "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "
        "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
        "%128, %129, keeps, 1, 1, 0, 0;}"
        : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3]), "+f"(s[4]), "+f"(s[5]), "+f"(s[6]),
          "+f"(s[7]), "+f"(s[8]), "+f"(s[9]), "+f"(s[10]), "+f"(s[11]), "+f"(s[12]), "+f"(s[13]),
          "+f"(s[14]), "+f"(s[15]), "+f"(s[16]), "+f"(s[17]), "+f"(s[18]), "+f"(s[19]), "+f"(s[20]),
          "+f"(s[21]), "+f"(s[22]), "+f"(s[23]), "+f"(s[24]), "+f"(s[25]), "+f"(s[26]), "+f"(s[27]),
          "+f"(s[28]), "+f"(s[29]), "+f"(s[30]), "+f"(s[31]), "+f"(s[32]), "+f"(s[33]), "+f"(s[34]),
          "+f"(s[35]), "+f"(s[36]), "+f"(s[37]), "+f"(s[38]), "+f"(s[39]), "+f"(s[40]), "+f"(s[41]),
          "+f"(s[42]), "+f"(s[43]), "+f"(s[44]), "+f"(s[45]), "+f"(s[46]), "+f"(s[47]), "+f"(s[48]),
          "+f"(s[49]), "+f"(s[50]), "+f"(s[51]), "+f"(s[52]), "+f"(s[53]), "+f"(s[54]), "+f"(s[55]),
          "+f"(s[56]), "+f"(s[57]), "+f"(s[58]), "+f"(s[59]), "+f"(s[60]), "+f"(s[61]), "+f"(s[62]),
          "+f"(s[63]), "+f"(s[64]), "+f"(s[65]), "+f"(s[66]), "+f"(s[67]), "+f"(s[68]), "+f"(s[69]),
          "+f"(s[70]), "+f"(s[71]), "+f"(s[72]), "+f"(s[73]), "+f"(s[74]), "+f"(s[75]), "+f"(s[76]),
          "+f"(s[77]), "+f"(s[78]), "+f"(s[79]), "+f"(s[80]), "+f"(s[81]), "+f"(s[82]), "+f"(s[83]),
          "+f"(s[84]), "+f"(s[85]), "+f"(s[86]), "+f"(s[87]), "+f"(s[88]), "+f"(s[89]), "+f"(s[90]),
          "+f"(s[91]), "+f"(s[92]), "+f"(s[93]), "+f"(s[94]), "+f"(s[95]), "+f"(s[96]), "+f"(s[97]),
          "+f"(s[98]), "+f"(s[99]), "+f"(s[100]), "+f"(s[101]), "+f"(s[102]), "+f"(s[103]),
          "+f"(s[104]), "+f"(s[105]), "+f"(s[106]), "+f"(s[107]), "+f"(s[108]), "+f"(s[109]),
          "+f"(s[110]), "+f"(s[111]), "+f"(s[112]), "+f"(s[113]), "+f"(s[114]), "+f"(s[115]),
          "+f"(s[116]), "+f"(s[117]), "+f"(s[118]), "+f"(s[119]), "+f"(s[120]), "+f"(s[121]),
          "+f"(s[122]), "+f"(s[123]), "+f"(s[124]), "+f"(s[125]), "+f"(s[126]), "+f"(s[127])
        : "l"(rows), "l"(columns), "r"(adds));
}

__device__ inline void close_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

// Wait until at most `N_PENDING` of the latest groups are unfinished.
template <int N_PENDING> __device__ inline void await_product_groups() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(N_PENDING) : "memory");
}

// The compiler takes a product for done when it starts. This keeps it from reading `sum` earlier.
__device__ inline void read_from_here(float& sum) { asm volatile("" : "+f"(sum) : : "memory"); }
