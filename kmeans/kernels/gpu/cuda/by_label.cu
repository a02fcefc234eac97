// Sums and maxima of a sample's values for each label.

#include "in_order.cuh"

KERNEL sum_by_label(const int* labels, const double* values, i64 n, i64 k, double* sums) {
    for (i64 label = blockIdx.x; label < k; label += gridDim.x) {
        const auto term = [&](i64 i) { return labels[i] == label ? values[i] : 0; };
        const double sum = sum_in_order(n, term);
        if (threadIdx.x == 0) sums[label] = sum;
    }
}

// Add the weighted rows of an (n, width) `matrix` to their labels' `sums`, a thread to a column.
KERNEL_OF(BLOCK_SIZE, 4)
add_by_label(const int* labels, const double* weights, const double* matrix, i64 n,
             i64 width, double* sums) {
    for (i64 j = thread_number(); j < width; j += thread_count()) {
        for (i64 i = 0; i < n; ++i) {
            sums[labels[i] * width + j] += weights[i] * matrix[i * width + j];
        }
    }
}

// Raise `highest` to the bits of each label's highest value, which sort as the values do.
KERNEL raise_by_label(const int* labels, const double* values, i64 n, i64* highest) {
    for (i64 i = thread_number(); i < n; i += thread_count()) {
        atomicMax(highest + labels[i], __double_as_longlong(values[i]));
    }
}

// Raise `places` to n less the first position at which a label has its `highest` value.
KERNEL place_by_label(const int* labels, const double* values, i64 n, const i64* highest,
                      i64* places) {
    for (i64 i = thread_number(); i < n; i += thread_count()) {
        if (__double_as_longlong(values[i]) == highest[labels[i]]) {
            atomicMax(places + labels[i], n - i);
        }
    }
}
