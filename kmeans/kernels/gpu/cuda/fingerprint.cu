// The rows' hashes, as cpu/fingerprint.py defines them.

#include "rows.cuh"

// Add each of n rows' sum to its entry of `hashes`. Rows read as zero from d up to `n_keys`.
KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
hash_rows(i64 team_size, const Value* values, const double* divisors, i64 n, i64 d,
          const u64* keys, i64 n_keys, u64* hashes) {
    const Rows rows{values, divisors, d};
    const Team team(team_size);
    for (i64 i = team.number(); i < n; i += team.count()) {
        u64 sum = 0;
        for (int j = team.member; j < int(n_keys); j += team.size) {
            const double value = j < d ? widen(rows[i][j]) + 0.0 : 0.0;
            const u64 keyed = u64(__double_as_longlong(value)) + keys[j];
            sum += (keyed & 0xFFFFFFFF) * (keyed >> 32);
        }
        sum = team.sum(sum);
        if (team.member == 0) hashes[i] += sum;
    }
}
