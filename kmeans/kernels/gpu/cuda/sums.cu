// Integer sums, as integer_sums.py defines them. Their order is free, so atomics may add them.
//
// Atomics on one address wait for each other, so neighbouring items go to different copies of the
// sums, which the caller adds up.

#include "rows.cuh"

constexpr int N_BINS = 2048;  // both as in integer_sums.py
constexpr int BIN_SPLIT = 26;

// CUDA adds only unsigned 64-bit integers, which in two's complement is the same thing.
__device__ inline void add_to(i64* sum, i64 amount) {
    if (amount != 0) atomicAdd(reinterpret_cast<u64*>(sum), u64(amount));
}

// Take a whole number of the rounder's units out of `value`, and return that number.
__device__ inline i64 take_digit(double& value, double rounder) {
    const double rounded = value + rounder;
    value -= rounded - rounder;
    return __double_as_longlong(rounded) - __double_as_longlong(rounder);
}

// Move each of n rows whose label has changed from its old cluster's sum to its new one's.
// A copy is the (k, 2) rows that each cluster gained and lost, and then its (k, n_limbs, d) sums.
// `weights` is null if every weight is 1, and `old_labels` if no row was in a cluster.
KERNEL_OF(BLOCK_SIZE, 3)
move_sums(i64 team_size, const Value* __restrict__ values, const double* __restrict__ divisors,
          i64 n, i64 d, const double* weights, const int* old_labels, const int* labels,
          const double* __restrict__ rounders, i64 n_limbs, i64 k, i64* copies, i64 n_copies) {
    const Rows rows{values, divisors, d};
    const Team team(team_size);
    i64* counts = copies + team.number() % n_copies * k * (2 + n_limbs * d);
    i64* sums = counts + 2 * k;
    // Each member compares one row's labels. Then the team moves those rows together, one by one.
    for (i64 first = team.number() * team.size; first < n; first += thread_count()) {
        const i64 own = min(first + team.member, n - 1);
        const int own_source = old_labels ? old_labels[own] : -1, own_target = labels[own];
        const bool has_moved = own == first + team.member && own_source != own_target;
        add_to(counts + 2 * own_target, has_moved);
        if (own_source >= 0) add_to(counts + 2 * own_source + 1, has_moved);

        for (unsigned moved = team.vote(has_moved); moved != 0; moved &= moved - 1) {
            const int member = __ffs(moved) - 1;
            const i64 source = team.from(member, own_source);
            const i64 target = team.from(member, own_target);
            const double weight = weights ? weights[first + member] : 1.0;
            const auto move = [&](int j, double value) {
                double product = weight * value;
                double remainder = fma(weight, value, -product);
#pragma unroll 1
                for (int limb = int(n_limbs) - 1; limb >= 0; --limb) {
                    i64 digit = take_digit(product, rounders[limb]);
                    if (weights) digit += take_digit(remainder, rounders[limb]);
                    add_to(sums + (target * n_limbs + limb) * d + j, digit);
                    if (source >= 0) add_to(sums + (source * n_limbs + limb) * d + j, -digit);
                }
            };
            rows[first + member].each<4>(team.member, int(d), team.size, move);
        }
    }
}

// `copies` is (n_copies, N_BINS, 2).
KERNEL bin_values(const double* values, i64 n, i64* copies, i64 n_copies) {
    i64* bins = copies + thread_number() % n_copies * N_BINS * 2;
    for (i64 i = thread_number(); i < n; i += thread_count()) {
        const Parts parts = parts_of(values[i]);
        add_to(bins + 2 * parts.exponent, parts.significand & ((1LL << BIN_SPLIT) - 1));
        add_to(bins + 2 * parts.exponent + 1, parts.significand >> BIN_SPLIT);
    }
}
