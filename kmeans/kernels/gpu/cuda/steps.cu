// A step of running.py, with the operations of cpu/steps.py in the same order.

#include "canonical.cuh"

enum Figure { WEIGHT, COST, LENGTH, SKEW, NEIGHBOUR, N_FIGURES };  // as in running.py
constexpr double ROUNDING = 0x1p-40, STALE_AXIS = 256, STALE_SHARE = 63.0 / 64;  // likewise
constexpr int STALE_ROWS = 4;

// Chain the places of each cluster's rows in the batch, in any order. -1 ends a chain.
KERNEL chain_places(const int* labels, i64 size, int* heads, int* links) {
    for (i64 place = thread_number(); place < size; place += thread_count()) {
        links[place] = atomicExch(heads + labels[2 * place], int(place));
    }
}

// Make the same chains in the batch's order. Each place reads all of its own, which is short unless
// many rows are equal.
KERNEL order_places(const int* labels, i64 size, const int* heads, const int* links, int* firsts,
                    int* nexts) {
    for (i64 place = thread_number(); place < size; place += thread_count()) {
        int first = int(place), next = -1;
        for (int other = heads[labels[2 * place]]; other >= 0; other = links[other]) {
            first = min(first, other);
            if (other > place && (next < 0 || other < next)) next = other;
        }
        nexts[place] = next;
        if (first == place) firsts[labels[2 * place]] = first;
    }
}

// Eight threads share a cluster. Each has every eighth column, and all have the same figures.
struct Columns {
    Team team;
    int d;

    template <typename Use> __device__ void each(Use use) const {
#pragma unroll 4
        for (int j = team.member; j < d; j += PARTIAL_SUMS) use(j);
    }

    template <typename Values> __device__ double dot(Values one, const double* other) const {
        double sum = 0;
        each([&](int j) { sum = fma(one[j], other[j], sum); });
        return team.sum(sum);
    }
};

struct RelativeRow {
    const Value *row, *origin;

    __device__ double operator[](int j) const { return widen(row[j]) - widen(origin[j]); }
};

KERNEL_OF(BLOCK_SIZE, 1)
step_clusters(const Value* rows, i64 d, i64 k, double* centroids, double* axes, double* all_figures,
              const int* numbers, const double* weights, const int* labels, const double* squares,
              double rate, double unit, const int* firsts, const int* nexts, double* heights) {
    const Team team(PARTIAL_SUMS);
    const Columns columns{team, int(d)};
    for (i64 cluster = team.number(); cluster < k; cluster += team.count()) {
        double *c = centroids + cluster * d, *u = axes + cluster * d;
        double* figures = all_figures + cluster * N_FIGURES;
        const int start = firsts[cluster];
        if (start < 0) {
            if (team.member == 0) figures[WEIGHT] *= 1 - rate, figures[COST] *= 1 - rate;
            continue;
        }

        const Value* origin = rows + numbers[start] * d;
        const auto row_at = [&](int i) { return RelativeRow{rows + numbers[i] * d, origin}; };
        const auto add = [&](int place, double share, double pull) {
            const RelativeRow row = row_at(place);
            columns.each([&](int j) { c[j] += row[j] * share, u[j] += row[j] * pull; });
        };
        columns.each([&](int j) { c[j] -= widen(origin[j]); });

        const double earlier = figures[WEIGHT] * (1 - rate);
        double cost = figures[COST] * (1 - rate), added = 0, errors = 0, highest = 0;
        int count = 0, costliest = start, last = start;
        for (int place = start; place >= 0; place = nexts[place]) {
            const double weight = weights[place], error = weight * squares[2 * place];
            cost += weight * (squares[2 * place + 1] - squares[2 * place]);
            if (error > highest) costliest = place, highest = error;
            ++count, added += weight, errors += error, last = place;
        }
        const double error = errors / added;

        double length = figures[LENGTH];
        const bool has_axis = 0 < length && length <= STALE_AXIS * error * unit;
        if (!has_axis) {
            columns.each([&](int j) { u[j] = -c[j]; });
            add(costliest, 0.0, 1.0);
            length = sqrt(columns.dot(u, u));
        }
        const double factor = length > 0 ? unit / length : 0.0, middle = columns.dot(c, u);
        double offset = 0;
        for (int place = start; place >= 0; place = nexts[place]) {
            const double height = (columns.dot(row_at(place), u) - middle) * factor;
            heights[place] = height;  // every member writes the same, and reads it back
            offset += weights[place] * height;
        }
        offset = offset / added / unit;

        const bool is_lost =
            earlier == 0 || (count >= STALE_ROWS && offset * offset > STALE_SHARE * error);
        const double total = is_lost ? added : earlier + added;
        const double kept = is_lost ? 0.0 : earlier / total, kept_axis = has_axis ? kept : 0.0;
        const auto pull_of = [&](int place) {
            return is_lost ? 0.0 : weights[place] / total * heights[place];
        };
        double drift = 0, skew = kept_axis * figures[SKEW];
        for (int place = start; place >= 0; place = nexts[place]) {
            const double pull = pull_of(place);
            drift += pull, skew += pull * heights[place] * heights[place];
        }
        columns.each([&](int j) { u[j] = kept_axis * u[j] - drift * c[j], c[j] *= kept; });
        for (int place = start; place >= 0; place = nexts[place]) {
            add(place, weights[place] / total, pull_of(place));
        }

        columns.each([&](int j) { c[j] += widen(origin[j]); });
        length = sqrt(columns.dot(u, u));  // so all the members have read the figures
        const double noise = length > 0 ? ROUNDING * columns.dot(c, u) / length : 0.0;
        if (team.member != 0) continue;
        figures[WEIGHT] = earlier + added, figures[COST] = cost;
        figures[LENGTH] = length > noise * unit * noise ? length : 0.0;
        figures[SKEW] = skew, figures[NEIGHBOUR] = labels[2 * last + 1];
    }
}
