// Centre, scale and round vectors into the tiles of tiles.cuh. The letters are tensor_screen.py's.

#include "bounds.cuh"
#include "frame.cuh"
#include "tiles.cuh"

__device__ inline unsigned pair_of(Half first, Half second) {
    return first.bits | unsigned(second.bits) << 16;
}

struct Packer {
    Team team;
    Frame frame;
    int n_parts;
    Errors errors;
    unsigned* pairs;
    float* terms;

    // The team packs `vector` into place `i`.
    template <typename Exact, bool ALIGNED, typename Features>
    __device__ void pack(Features vector, i64 i) const {
        const int n_chunks = (frame.d + CHUNK - 1) / CHUNK, n_pieces = n_chunks * PIECES;
        const auto centred = [&](int j) {
            return frame.centred<Exact>(vector, j, frame.read<ALIGNED>(vector, j));
        };
        Exact norm = 0;
#pragma unroll 2
        for (int piece = team.member; vector.values && piece < n_pieces; piece += team.size) {
            add_squares(norm, centred(piece * RUN));
        }
        norm = team.sum(norm);
        const float unit = fmaxf(sqrtf(float(norm)) * (1 / PACKED_NORM), 0x1p-62f);
        if (team.member == 0) {
            const float bias = vector.values ? errors.bias(norm) : OUT_OF_REACH;
            reinterpret_cast<Terms*>(terms)[i] = {unit, bias};
        }

        const float per_unit = __frcp_rn(unit);
        Piece* tile = reinterpret_cast<Piece*>(pairs) + i / TILE * n_parts * n_pieces * TILE;
#pragma unroll 1
        for (int piece = team.member; piece < n_pieces; piece += team.size) {
            Run<Exact> run = {};
            if (vector.values) run = centred(piece * RUN);
            Piece* out = tile + i64(piece / PIECES) * PIECES_PER_CHUNK;
            out += place_of(int(i % TILE), piece % PIECES);
            float rest[RUN];
#pragma unroll
            for (int j = 0; j < RUN; ++j) rest[j] = float(run.values[j]) * per_unit;
            *out = take_halves(rest);
            if (n_parts == 2) out[i64(n_pieces) * TILE] = take_halves(rest);
        }
    }

    // Round `values` to halves, and leave in them what that loses.
    __device__ static Piece take_halves(float (&values)[RUN]) {
        Piece piece;
#pragma unroll
        for (int j = 0; j < RUN; j += 2) {
            const Half first = to_half(values[j]), second = to_half(values[j + 1]);
            piece.pairs[j / 2] = pair_of(first, second);
            values[j] -= to_float(first), values[j + 1] -= to_float(second);
        }
        return piece;
    }
};

// Pack the queued rows or, with no queue, all `n_rows`.
KERNEL_OF(BLOCK_SIZE, BLOCKS_UNLESS_DIVIDING(0))
pack_rows(const Value* values, const double* divisors, i64 n_rows, const int* open_rows,
          const int* n_open, i64 team_size, i64 d, double scale, const Real* centre, i64 n_parts,
          double e, double t, unsigned* pairs, float* terms) {
    const Rows rows{values, divisors, d};
    const Team team(team_size);
    const Packer packer{team, {d, scale, centre}, int(n_parts), {e, t}, pairs, terms};
    const bool is_aligned = Run<Value>::is_aligned(values, d);
    const int n = open_rows ? *n_open : int(n_rows);
    for (i64 i = team.number(); i < (n + TILE - 1) / TILE * TILE; i += team.count()) {
        const Row row = i < n ? rows[open_rows ? open_rows[i] : i] : Row{};
        if (is_aligned) packer.pack<Real, true>(row, i);
        else packer.pack<Real, false>(row, i);
    }
}

// Copy the queued ones of `n_kept` packed rows side by side, and tell their number in `n_screened`.
// From `many` on, scoring all of them costs less than that, and the queue is made to list them all.
KERNEL gather_rows(const unsigned* __restrict__ kept_pairs, const float* __restrict__ kept_terms,
                   i64 kept_parts, i64 n_kept, i64 many, int* open_rows, const int* n_open,
                   int* n_screened, i64 team_size, i64 n_chunks, i64 n_parts,
                   unsigned* __restrict__ pairs, float* __restrict__ terms) {
    const int n = *n_open;
    if (thread_number() == 0) *n_screened = n < many ? n : int(n_kept);
    if (n >= many) {
        for (i64 i = thread_number(); i < n_kept; i += thread_count()) open_rows[i] = int(i);
        return;
    }
    const Team team(team_size);
    const i64 part = n_chunks * PIECES_PER_CHUNK;
    for (i64 i = team.number(); i < (n + TILE - 1) / TILE * TILE; i += team.count()) {
        const int row = open_rows[min(int(i), n - 1)];  // the last fills up its tile
        if (team.member == 0) {
            reinterpret_cast<Terms*>(terms)[i] = reinterpret_cast<const Terms*>(kept_terms)[row];
        }
        const Piece* from = reinterpret_cast<const Piece*>(kept_pairs);
        from += row / TILE * kept_parts * part;
        Piece* to = reinterpret_cast<Piece*>(pairs) + i / TILE * n_parts * part;
#pragma unroll 2
        for (int piece = team.member; piece < n_parts * n_chunks * PIECES; piece += team.size) {
            const i64 chunk = i64(piece / PIECES) * PIECES_PER_CHUNK;
            to[chunk + place_of(int(i % TILE), piece % PIECES)] =
                from[chunk + place_of(row % TILE, piece % PIECES)];
        }
    }
}

KERNEL pack_centroids(const double* centroids, i64 k, i64 n_places, i64 team_size, i64 d,
                      double scale, const Real* centre, i64 n_parts, double e, double t,
                      unsigned* pairs, float* terms) {
    const Team team(team_size);
    const Packer packer{team, {d, scale, centre}, int(n_parts), {e, t}, pairs, terms};
    for (i64 c = team.number(); c < n_places; c += team.count()) {
        packer.pack<double, false>(Vector<double>{c < k ? centroids + c * d : nullptr}, c);
    }
}
