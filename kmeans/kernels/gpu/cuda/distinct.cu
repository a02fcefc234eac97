// Find the first of each set of equal rows, by a hash table.

#include "rows.cuh"

// Enter the rows at m `positions` into a `table` of zeros, whose size is a power of two above m.
// A set of equal rows takes one slot, which ends as m less the index of the set's first position.
KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
enter_rows(const Value* values, const double* divisors, i64 d, const i64* positions, i64 m,
           u64* table, i64 size) {
    const Rows rows{values, divisors, d};
    for (i64 i = thread_number(); i < m; i += thread_count()) {
        const Row row = rows[positions[i]];
        u64 hash = 0;
        for (int j = 0; j < d; ++j) {
            hash ^= __double_as_longlong(widen(row[j]) + 0.0);  // adding zero turns -0.0 into 0.0
            hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15ULL;
        }
        hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15ULL;
        for (u64 slot = hash >> 32;; ++slot) {
            u64* entry = table + (slot & (size - 1));
            const u64 found = atomicCAS(entry, u64(0), u64(m - i));
            if (found == 0) break;
            const Row other = rows[positions[m - found]];
            int n_equal = 0;
            while (n_equal < d && widen(row[n_equal]) == widen(other[n_equal])) ++n_equal;
            if (n_equal == d) {
                atomicMax(entry, u64(m - i));
                break;
            }
        }
    }
}
