// Centroids at given positions, for refinement. It is compiled after means.cu, for `Direction`.

// `rounding` is that of norms.py on a sphere. If it is zero, values are clipped to the `reach`.
KERNEL_OF(BLOCK_SIZE, 2)
place_centroids(const double* positions, const double* old, i64 k, i64 d, double reach,
                double rounding, i64 is_float32, double* centroids) {
    const Team team(PARTIAL_SUMS);
    for (i64 c = team.number(); c < k; c += team.count()) {
        Direction direction{positions + c * d, 1, 1, 0};
        if (rounding > 0) direction = Direction::of(direction.source, old + c * d, d, rounding);
#pragma unroll 1
        for (int j = team.member; j < int(d); j += team.size) {
            const double given = direction.source[j];
            const double clipped = min(max(given, -reach), reach);
            const double value = rounding > 0 ? direction.of(given) : clipped;
            centroids[c * d + j] = is_float32 ? double(float(value)) : value;
        }
    }
}
