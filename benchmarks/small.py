"""Small fits, where fixed costs count, beside scikit-learn's and FAISS's defaults."""

from functools import partial

import numpy as np
import sklearn.cluster
from sklearn import datasets

import kmeans
from benchmarks.measuring import in_turns, sse, table
from benchmarks.workloads import Generated, Workload, english_tokens

N_SEEDS, N_CODEBOOKS = 10, 4


def _iris():
    return [datasets.load_iris().data] * N_SEEDS


def _digits():
    return [datasets.load_digits().data] * N_SEEDS


def _generated(n, d):
    """Another draw of the same clusters for each seed, as the groups of a table would be."""
    return np.split(Generated(n * N_SEEDS, d, 0, "float64").load(), N_SEEDS)


def _text(path):
    return [np.loadtxt(path)] * N_SEEDS


def _subspaces():
    tokens = Workload(english_tokens, 256).load()
    return [tokens[:, 8 * i : 8 * i + 8].copy() for i in range(N_CODEBOOKS)]


def _ours(points, k, seed):
    return kmeans.fit(points, k, random_state=seed, progress=False).centroids


def _scikit_learn(points, k, seed):
    return sklearn.cluster.KMeans(k, random_state=seed).fit(points).cluster_centers_


def _faiss(points, k, seed):
    import faiss

    quantizer = faiss.ProductQuantizer(points.shape[1], 1, k.bit_length() - 1)
    quantizer.cp.seed = seed
    quantizer.train(points)
    return faiss.vector_to_array(quantizer.centroids).reshape(k, -1)


CONTENDERS = {"dask-kmeans": _ours, "scikit-learn": _scikit_learn, "FAISS": _faiss}


def _fit_all(contender, sets, k):
    return [contender(points, k, seed) for seed, points in enumerate(sets)]


def _fitting(name, job):
    load, k = job
    fit_all = partial(_fit_all, CONTENDERS[name], load(), k)
    fit_all()
    return fit_all


def _beside(peer, jobs):
    results = in_turns(_fitting, ["dask-kmeans", peer], jobs.values())
    for (title, (load, k)), *runs in zip(jobs.items(), *results.values(), strict=True):
        sets = load()
        ours, theirs = (1e3 * seconds / len(sets) for seconds, _ in runs)
        errors = [sum(map(sse, sets, centroids)) for _, centroids in runs]
        n, d = sets[0].shape
        shape = f"{title}, {n:,} × {d}, k={k}"
        yield shape, ours, theirs, ours / theirs, f"{errors[0] / errors[1] - 1:+.2%}"


def small(options):
    """Default fits of 150 to 5,000 rows, and codebooks. More sets with --sipu."""
    jobs = {
        "iris": (_iris, 3),
        "groups": (partial(_generated, 500, 12), 5),
        "digits": (_digits, 10),
        "generated": (partial(_generated, 5000, 32), 30),
    }
    for name, k in [("a1", 20), ("s1", 15), ("s3", 15)] if options.sipu else []:
        jobs[name] = partial(_text, options.sipu / f"{name}.data.gz"), k
    for title, peer, cases in (
        ("A default fit", "scikit-learn", jobs),
        ("A product quantizer's codebook", "FAISS", {"English tokens": (_subspaces, 256)}),
    ):
        header = ["", "dask-kmeans", peer, "time ratio", "SSE beside theirs"]
        table(f"{title}: milliseconds", header, _beside(peer, cases))
