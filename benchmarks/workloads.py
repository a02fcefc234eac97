"""The real data sets that the benchmark clusters, all as float32."""

import gzip
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
WORDNET_FOLDER = Path("/usr/share/wordnet")  # Debian's wordnet-base
CACHE = Path.home() / ".cache" / "dask-kmeans-benchmarks"


def photos():
    from sklearn.datasets import load_sample_images

    return np.stack(load_sample_images().images).astype(np.float32)


def pixels():
    return photos().reshape(-1, 3)


def patches():
    windows = np.lib.stride_tricks.sliding_window_view(photos().mean(axis=3), (6, 6), axis=(1, 2))
    return windows.reshape(-1, 36)


def fashion():
    files = [FASHION_FOLDER / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    if not all(file.exists() for file in files):
        raise SystemExit("Fashion-MNIST is missing: apt-get install dataset-fashion-mnist")
    images = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files]
    return np.concatenate(images).reshape(-1, 784).astype(np.float32)


def _tensor(model, name):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as weights:
        return weights.get_tensor(name)


def gpt2():
    return _tensor("openai-community/gpt2", "wte.weight")


def tokens(model="paraphrase-multilingual-MiniLM-L12-v2"):
    return _tensor(f"sentence-transformers/{model}", "embeddings.word_embeddings.weight")


def english_tokens():
    return tokens("all-MiniLM-L6-v2")


def gloss_texts():
    if not WORDNET_FOLDER.exists():
        raise SystemExit("WordNet is missing: apt-get install wordnet-base")
    files = (WORDNET_FOLDER / f"data.{kind}" for kind in ("noun", "verb", "adj", "adv"))
    lines = (line for file in files for line in file.read_text().splitlines())
    return [line.partition("|")[2] for line in lines if not line.startswith(" ")]


def glosses(hashed=False):
    """Sparse rows of TF-IDF or, if `hashed`, of 2**20 hashed counts. None is empty."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer

    kind = HashingVectorizer if hashed else partial(TfidfVectorizer, min_df=3, max_df=0.3)
    rows = kind(stop_words="english", dtype=np.float32).fit_transform(gloss_texts())
    return rows[np.diff(rows.indptr) > 0]


@dataclass(frozen=True)
class Workload:
    make: object
    k: int

    def points(self, cache=CACHE):
        """The `.npy` file of the points, made on first use."""
        file = cache / f"{self.make.__name__}.npy"
        if not file.exists():
            cache.mkdir(parents=True, exist_ok=True)
            unfinished = file.with_suffix(".part.npy")
            np.save(unfinished, self.make())
            unfinished.replace(file)
        return file

    def load(self):
        return np.load(self.points())


@dataclass(frozen=True)
class Generated:
    """Overlapping Gaussian clusters of unequal sizes, for shapes that the real data lacks."""

    n: int
    d: int
    k: int
    dtype: str = "float32"

    def load(self):
        rng, points = np.random.default_rng(0), np.empty((self.n, self.d), self.dtype)
        centres = rng.normal(size=(200, self.d)) * max(1, 6 / np.sqrt(self.d))
        shares = rng.dirichlet(np.ones(200))
        for part in np.array_split(points, self.n * self.d // 2**20 + 1):
            values = centres[rng.choice(200, len(part), p=shares)] + rng.normal(size=part.shape)
            part[:] = np.clip(128 + 20 * values, 0, 255) if self.dtype == "uint8" else values
        return points


WORKLOADS = {
    "pixels": Workload(pixels, 256),
    "patches": Workload(patches, 256),
    "fashion-10": Workload(fashion, 10),
    "fashion-256": Workload(fashion, 256),
    "gpt2": Workload(gpt2, 1024),
}


def split(points):
    """The training rows, and a random twentieth that is held out."""
    is_held = np.random.default_rng(0).permutation(len(points)) < len(points) // 20
    return points[~is_held], points[is_held]


def start_for(points, k):
    """The start that every contender gets: k distinct random rows."""
    rows = points[np.random.default_rng(0).choice(len(points), 4 * k, replace=False)]
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:k]].astype(
        np.result_type(rows, np.float32)
    )
