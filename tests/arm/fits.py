"""Whole fits, to compare between processors. `python -m tests.arm.fits FILE` records them."""

import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

import kmeans
from tests import reference


def _jobs():
    wide = reference.blobs(1500, 70, 12)
    weights = np.random.default_rng(0).lognormal(size=len(wide))
    return {
        "default": (reference.blobs(2000, 3, 9), {"k": 9}),
        "steps": (reference.blobs(5000, 21, 30), {"k": 130, "effort": 0}),
        "cosine": (wide.astype(np.float16), {"k": 12, "metric": "cosine"}),
        "weighted": (
            wide.astype(np.float64),
            {"k": 12, "init": "k-means||", "standardize": True, "sample_weight": weights},
        ),
        "sparse": (scipy.sparse.csr_array(wide * (wide > 1)), {"k": 12}),
    }


NAMES = tuple(_jobs())


def outcome(points, settings):
    """All that must not depend on the processor."""
    model = kmeans.fit(points, device="cpu", **settings)
    return *reference.bits(model), model.predict(points).tobytes()


if __name__ == "__main__":
    # The inputs go along, as NumPy's random floats may differ between processors.
    records = {name: (*job, outcome(*job)) for name, job in _jobs().items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(records))
