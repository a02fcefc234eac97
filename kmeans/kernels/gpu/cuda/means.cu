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

    // Zero if the `weight` is.
    __device__ double divided_by(const Pair& weight) const {
        const double quotient = high / weight.high;
        const double left = fma(-quotient, weight.high, high) + (rest - quotient * weight.rest);
        return weight.high == 0 ? 0 : quotient + left / weight.high;
    }
};

// Exact sums, as (k, n_limbs, d).
struct Sums {
    i64* limbs;
    const double* units;
    i64 n_limbs, d;

    // Add `change(limb)` to each limb of one sum, and return its value.
    template <typename Change> __device__ Pair add(i64 cluster, i64 j, Change change) const {
        Pair sum{0, 0};
#pragma unroll 1
        for (i64 limb = n_limbs - 1; limb >= 0; --limb) {
            const i64 count = limbs[(cluster * n_limbs + limb) * d + j] += change(limb);
            const i64 low_half = count & 0xFFFFFFFF;
            sum.add(double(count - low_half) * units[limb]);
            sum.add(double(low_half) * units[limb]);
            sum = Pair::sum_of(sum.high, sum.rest);
        }
        return sum;
    }
};

// Add (m, n_limbs, d) `changes` to the sums of m `clusters`, and divide those by (m, 2) weights.
KERNEL add_to_means(const i64* changes, const i64* clusters, const double* weights, i64 m,
                    const double* units, i64 n_limbs, i64 d, i64* limbs, double* means) {
    const Sums sums{limbs, units, n_limbs, d};
    for (i64 item = thread_number(); item < m * d; item += thread_count()) {
        const i64 i = item / d, j = item % d, cluster = clusters[i];
        const auto change = [&](i64 limb) { return changes[(i * n_limbs + limb) * d + j]; };
        const Pair weight{weights[2 * i], weights[2 * i + 1]};
        means[cluster * d + j] = sums.add(cluster, j, change).divided_by(weight);
    }
}

// A centroid is `source` times `factor` over `length`.
struct Direction {
    const double* source;
    double factor, length, largest;

    // A team of eight follows `directions` in norms.py, step for step.
    __device__ static Direction of(const double* mean, const double* old, i64 d, double rounding) {
        const Team team(PARTIAL_SUMS);
        const auto largest_in = [&](const double* vector) {
            double size = 0;
            for (int j = team.member; j < int(d); j += team.size) {
                size = fmax(size, fabs(vector[j]));
            }
            return team.maximum(size);
        };
        const double* source = mean;
        double size = largest_in(mean);
        if (size == 0) source = old, size = largest_in(old);
        const auto length_times = [&](double factor) {
            double square = 0;
            for (int j = team.member; j < int(d); j += team.size) {
                square = fma(source[j] * factor, source[j] * factor, square);
            }
            return sqrt(team.sum(square));
        };
        if (fabs(length_times(1) - 1) <= rounding) return {source, 1, 1, size};
        const i64 exponent = (__double_as_longlong(size) >> 52) - 1022;  // as frexp has it
        const double factor = __longlong_as_double((1023 - exponent) << 52);
        return {source, factor, length_times(factor), size};
    }

    __device__ double of(double value) const { return value * factor / length; }
};

// The rest of an epoch, with a block for each cluster: add the changes, divide, place the new
// centroid, and measure all that the host needs to know.
//
// `copies` are those of move_sums, or null if the means are up to date. `weighed` is one such copy
// for the weights, or null if they are all 1. `moves` is (k, 2 + n_weight_limbs): the rows gained
// and lost, and the change of weight. `rounding` is that of norms.py on a sphere, and else zero.
// `squares` starts as zeros. It gets the k distances from the means to the `middle`, then those to
// the `old` centroids, the shifts as bounds.cu takes them, and on a sphere the largest new value.
KERNEL step_means(const i64* copies, i64 n_copies, const i64* weighed, const double* weight_units,
                  i64 n_weight_limbs, i64* weight_limbs, i64* moves, const double* units,
                  i64 n_limbs, i64 k, i64 d, i64* limbs, double* means, const double* middle,
                  const double* old, i64 is_float32, double rounding, double* centroids,
                  double* squares) {
    __shared__ Pair weight;
    __shared__ Direction direction;
    const Sums sums{limbs, units, n_limbs, d};
    const Sums weights{weight_limbs, weight_units, n_weight_limbs, 1};
    const auto moved = [&](i64 place) {
        i64 total = 0;
#pragma unroll 4
        for (i64 i = 0; i < n_copies; ++i) total += copies[i * k * (2 + n_limbs * d) + place];
        return total;
    };
    const auto rounded = [&](double value) { return is_float32 ? double(float(value)) : value; };
    const int team = threadIdx.x / PARTIAL_SUMS;

    for (i64 c = blockIdx.x; c < k; c += gridDim.x) {
        double *mean = means + c * d, *centroid = centroids + c * d;
        if (copies) {
            i64* own = moves + c * (2 + n_weight_limbs);
            if (threadIdx.x == 0) {
                own[0] = moved(2 * c), own[1] = moved(2 * c + 1);
                weight = weights.add(c, 0, [&](i64 limb) {
                    const i64 place = 2 * k + c * n_weight_limbs + limb;
                    return own[2 + limb] = weighed ? weighed[place] : own[0] - own[1];
                });
            }
            __syncthreads();
            const bool has_changed = own[0] + own[1] != 0;
            for (i64 j = threadIdx.x; has_changed && j < d; j += blockDim.x) {
                const i64 first = 2 * k + c * n_limbs * d + j;
                const auto change = [&](i64 limb) { return moved(first + limb * d); };
                mean[j] = sums.add(c, j, change).divided_by(weight);
            }
        }
        if (rounding > 0) {
            __syncthreads();
            if (team == 0) {
                const Direction found = Direction::of(mean, old + c * d, d, rounding);
                if (threadIdx.x == 0) {
                    direction = found;
                    raise_to(squares + 3 * k + 1, rounded(found.of(found.largest)));
                }
            }
            __syncthreads();
        }
        for (i64 j = threadIdx.x; j < d; j += blockDim.x) {
            centroid[j] = rounded(rounding > 0 ? direction.of(direction.source[j]) : mean[j]);
        }
        __syncthreads();
        if (team >= 3) continue;
        const double square =
            canonical_distance(team == 2 ? centroid : mean, team == 0 ? middle : old + c * d, d);
        if (threadIdx.x % PARTIAL_SUMS != 0) continue;
        squares[team * k + c] = square;
        if (team == 2) raise_to(squares + 3 * k, square);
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
