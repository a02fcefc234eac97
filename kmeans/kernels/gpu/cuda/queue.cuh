// A queue of the rows that one kernel leaves to the next, so that no thread idles on a row that is
// done. Its length stays on the device, and so the host never waits to learn it.
#pragma once

#include "team.cuh"

struct Queue {
    int* rows;
    int* size;

    // The whole grid queues those of n rows that pass `test`: the rows listed in `among`, or if
    // that is null the first n. Atomics on one address wait for each other, so a warp makes one
    // for many rows.
    template <typename Test> __device__ void gather(i64 n, const int* among, Test test) const {
        constexpr int ROUNDS = 8, SPAN = ROUNDS * WARP_SIZE;  // as in slab.py
        const Team warp(WARP_SIZE);
        for (i64 first = warp.number() * SPAN; first < n; first += warp.count() * SPAN) {
            const auto item = [&](int i) { return int(first) + i * WARP_SIZE + warp.member; };
            const auto row = [&](int i) { return among ? among[item(i)] : item(i); };
            unsigned passed = 0, votes[ROUNDS];
#pragma unroll
            for (int i = 0; i < ROUNDS; ++i) passed |= unsigned(item(i) < n && test(row(i))) << i;
            int count = 0;
#pragma unroll
            for (int i = 0; i < ROUNDS; ++i) count += __popc(votes[i] = warp.vote(passed >> i & 1));
            if (count == 0) continue;
            int place = warp.from(0, warp.member == 0 ? atomicAdd(size, count) : 0);
#pragma unroll
            for (int i = 0; i < ROUNDS; ++i) {
                const int n_before = __popc(votes[i] & ((1u << warp.member) - 1));
                if (passed >> i & 1) rows[place + n_before] = row(i);
                place += __popc(votes[i]);
            }
        }
    }
};

// In place of a label, a screen may mark a row as one of these.
constexpr int DOUBTFUL = -1;  // its label is among its candidates, where -1 marks a free place
constexpr int LEFT = -2;      // too many centroids are close
constexpr int MAX_CANDIDATES = 12;  // as in slab.py
