// Write out rows that are divided as they are read, to the bits of prepare.cu.

#include "rows.cuh"

KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
copy_rows(const Value* values, const double* divisors, i64 n, i64 d, Real* results) {
    const Rows rows{values, divisors, d};
    for (i64 i = thread_number(); i < n * d; i += thread_count()) {
        const Real stored = widen<Real>(values[i]);
        results[i] = stored == 0 ? stored : rows[i / d][int(i % d)];  // a zero keeps its sign
    }
}
