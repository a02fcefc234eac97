// Float64 sums in row order. One thread must add, so its block fetches the terms for it.
#pragma once

#include "team.cuh"

constexpr int TERMS_BY_A_THREAD = 8, TERMS = TERMS_BY_A_THREAD * BLOCK_SIZE;

// Put the terms from `first` on, and zeros from `n` on, into the block's shared `terms`.
template <typename Term> __device__ inline void fetch(double* terms, i64 first, i64 n, Term term) {
    double own[TERMS_BY_A_THREAD];  // all the reads are in flight at once
#pragma unroll
    for (int part = 0; part < TERMS_BY_A_THREAD; ++part) {
        const i64 i = first + part * BLOCK_SIZE + threadIdx.x;
        own[part] = i < n ? term(i) : 0.0;
    }
#pragma unroll
    for (int part = 0; part < TERMS_BY_A_THREAD; ++part) {
        terms[part * BLOCK_SIZE + threadIdx.x] = own[part];
    }
}

// The whole block calls this, and thread 0 gets the sum of term(0) to term(n - 1).
// Most terms are zero, which changes no sum, so that thread visits only the others.
template <typename Term> __device__ inline double sum_in_order(i64 n, Term term) {
    __shared__ double terms[TERMS];
    __shared__ unsigned nonzero[TERMS / WARP_SIZE];
    const Team warp(WARP_SIZE);
    double sum = 0;
    for (i64 first = 0; first < n; first += TERMS) {
        const int count = int(min(n - first, i64(TERMS)));
        fetch(terms, first, n, term);
        for (int at = threadIdx.x; at - warp.member < count; at += BLOCK_SIZE) {
            const unsigned votes = warp.vote(terms[at] != 0);
            if (warp.member == 0) nonzero[at / WARP_SIZE] = votes;
        }
        __syncthreads();
        for (int at = 0; threadIdx.x == 0 && at < count; at += WARP_SIZE) {
            for (unsigned left = nonzero[at / WARP_SIZE]; left != 0; left &= left - 1) {
                sum += terms[at + __ffs(left) - 1];
            }
        }
        __syncthreads();
    }
    return sum;
}
