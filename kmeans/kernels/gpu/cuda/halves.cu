// The terms of float16 rows that the coarse screen reads as they are. See tensor_screen.py.

#include "bounds.cuh"
#include "tiles.cuh"

// Measure the queued rows or, with no queue, all `n_rows`. Terms go by the row's number.
KERNEL measure_halves(const unsigned* pairs, i64 n_rows, const int* open_rows, const int* n_open,
                      i64 team_size, i64 d, double scale, double e, double t, float* terms) {
    constexpr float LEAST_NORMAL = 0x1p-14f;
    const Team team(team_size);
    const int n = open_rows ? *n_open : int(n_rows), n_pieces = int(d) / CHUNK * PIECES;
    for (i64 i = team.number(); i < n; i += team.count()) {
        const i64 row = open_rows ? open_rows[i] : i;
        float norm = 0;
        int n_subnormal = 0;
#pragma unroll 2
        for (int place = team.member; place < n_pieces; place += team.size) {
            const Piece piece = reinterpret_cast<const Piece*>(pairs)[row * n_pieces + place];
#pragma unroll
            for (int j = 0; j < 8; ++j) {
                const float value = to_float(piece.at(j));
                norm = fmaf(value, value, norm);
                n_subnormal += value != 0 && fabs(value) < LEAST_NORMAL;
            }
        }
        norm = team.sum(norm), n_subnormal = team.sum(n_subnormal);
        if (team.member != 0) continue;
        const float aligned = sqrtf(norm) + LEAST_NORMAL * sqrtf(float(d));
        const float length = fmaxf(aligned, sqrtf(float(n_subnormal)) * 0x1p-3f);
        const float unit = length * float(scale) * (1 / PACKED_NORM);
        reinterpret_cast<Terms*>(terms)[row] = {unit, Errors{e, t}.bias(norm * scale * scale)};
    }
}
