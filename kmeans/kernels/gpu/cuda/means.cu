// The kernels that turn sums into means, and convert and compare centroids, for rows of any dtype.

#include "canonical.cuh"

// About 106 bits. The arithmetic is that of quotients.py, step for step.
struct Pair {
    double high, rest;

    __device__ static Pair sum_of(double a, double b) {
        const double total = a + b, b_part = total - a;
        return {total, (a - (total - b_part)) + (b - b_part)};
    }

    __device__ void add(double value) {
        const Pair sum = sum_of(high, value);
        high = sum.high, rest += sum.rest;
    }
};

// Add (m, n_limbs, d) `changes` to the sums of m `clusters`, and divide those by (m, 2) weights.
KERNEL add_to_means(const i64* changes, const i64* clusters, const double* weights, i64 m,
                    const double* units, i64 n_limbs, i64 d, i64* sums, double* means) {
    for (i64 item = thread_number(); item < m * d; item += thread_count()) {
        const i64 i = item / d, j = item % d, cluster = clusters[i];
        Pair sum{0, 0};
        for (i64 limb = n_limbs - 1; limb >= 0; --limb) {
            i64& count = sums[(cluster * n_limbs + limb) * d + j];
            count += changes[(i * n_limbs + limb) * d + j];
            const i64 low_half = count & 0xFFFFFFFF;
            sum.add(double(count - low_half) * units[limb]);
            sum.add(double(low_half) * units[limb]);
            sum = Pair::sum_of(sum.high, sum.rest);
        }
        const Pair weight{weights[2 * i], weights[2 * i + 1]};
        const double quotient = sum.high / weight.high;
        const double remainder =
            fma(-quotient, weight.high, sum.high) + (sum.rest - quotient * weight.rest);
        means[cluster * d + j] = weight.high == 0 ? 0 : quotient + remainder / weight.high;
    }
}

// From each of k centroids to its counterpart among `others`, or with a `stride` of 0 to the first.
KERNEL paired_distances(const double* centroids, const double* others, i64 stride, i64 k, i64 d,
                        double* distances) {
    const Team team(PARTIAL_SUMS);
    for (i64 c = team.number(); c < k; c += team.count()) {
        const double distance = canonical_distance(centroids + c * d, others + c * stride, d);
        if (team.member == 0) distances[c] = distance;
    }
}

// CuPy's own casts flush subnormal float32 values to zero.
KERNEL to_float32(const double* values, i64 count, float* results) {
    for (i64 i = thread_number(); i < count; i += thread_count()) results[i] = float(values[i]);
}

KERNEL to_float64(const float* values, i64 count, double* results) {
    for (i64 i = thread_number(); i < count; i += thread_count()) results[i] = values[i];
}
