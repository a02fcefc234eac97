// The screen for sparse rows, with the scores and the bound of kernels/sparse/search.py.

#include "team.cuh"

// Write k sparse centroids into `lines` (d, k) of zeros, where a team's reads coalesce.
KERNEL transpose_centroids(const i64* starts, const unsigned* columns, const double* values,
                           i64 k, double* lines) {
    const Team team(WARP_SIZE);
    for (i64 c = team.number(); c < k; c += team.count())
        for (i64 at = starts[c] + team.member; at < starts[c + 1]; at += team.size)
            lines[i64(columns[at]) * k + c] = values[at];
}

// Each row's nearest centroid, or -1 if the bound leaves more than one.
KERNEL screen_sparse_rows(const i64* starts, const unsigned* columns, const double* values, i64 n,
                          const double* lines, const double* norms, i64 k, i64 longest,
                          i64 team_size, int* labels) {
    const Team team(team_size);
    for (i64 i = team.number(); i < n; i += team.count()) {
        const i64 start = starts[i], stop = starts[i + 1], m = stop - start;
        const double error = double(5 * m + 2 * longest + 32) * 0x1p-53;
        double norm = 0;
        for (i64 at = start; at < stop; ++at) norm = fused(values[at], values[at], norm);

        double upper = infinity(), lowest = infinity(), second = infinity();
        int label = -1;
        for (i64 c = team.member; c < k; c += team.size) {
            double score = norms[c];
            for (i64 at = start; at < stop; ++at)
                score = fused(lines[i64(columns[at]) * k + c], -2 * values[at], score);
            const double lower = fused(norms[c], -error, score);
            upper = min(upper, fused(norms[c], error, score));
            second = min(second, max(lowest, lower));
            if (lower < lowest) lowest = lower, label = int(c);
        }
        const double margin = 2 * error * norm + double(m + longest + 4) * 0x1p-1020;
        const double reach = team.minimum(upper) + margin;
        const int count = team.sum(int(lowest <= reach) + int(second <= reach));
        const int nearest = team.maximum(lowest <= reach ? label : -1);
        if (team.member == 0) labels[i] = count == 1 ? nearest : -1;
    }
}
