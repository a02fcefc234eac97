"""What a group gets depends neither on the way that it is fitted, nor on the other groups."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import kmeans
from kmeans.many import fits
from tests import reference

ROWS = reference.blobs(900, 3, 2)
KEYS = np.repeat(["de", "fr", "it"], [800, 50, 50])


@pytest.mark.parametrize("room", [None, 10_000], ids=["small", "large"])
def test_a_group_without_weight_gets_no_model(room, monkeypatch):
    monkeypatch.setattr(fits, "wave_bytes", lambda runner: room)
    with pytest.warns(UserWarning, match="no model for 1 group"):
        models = kmeans.fit_each(ROWS, 2, KEYS, sample_weight=1.0 * (KEYS != "de"), effort=0)
    assert list(models) == ["fr", "it"]


def test_a_stored_group_does_not_get_the_first_ones_start():
    stored = kmeans.fit_each(ROWS, 2, KEYS, effort=0)._stored
    charted = {key: replace(fit, _start_errors=(2.0, 1.0)) for key, fit in stored.fits.items()}
    loaded = pickle.loads(pickle.dumps(kmeans.Models(replace(stored, fits=charted))))
    assert [model._start_errors for model in loaded.values()] == [(2.0, 1.0), (), ()]
