"""A DataArray of weights is matched to a raster's pixels by coordinate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kmeans
from kmeans.preprocessing import checks
from kmeans.reading import read
from tests import scenes

VALUES = np.random.default_rng(0).integers(1, 99, (3, 5, 5))
CUBE = scenes.cube(VALUES)["sst"]  # square, so that no shape gives a mistake away
COSINE = np.cos(np.deg2rad(CUBE.lat))
WEIGHTS = {
    "alone": COSINE,
    "reversed": COSINE[::-1],
    "rounded": COSINE.assign_coords(lat=COSINE.lat.astype("f4")),
    "lon first": COSINE.expand_dims(lon=CUBE.lon),
    "stacked": COSINE.expand_dims(lon=CUBE.lon).stack(z=("lon", "lat")),
    "lazy": COSINE.expand_dims(lon=CUBE.lon).chunk(lat=2),
}


@pytest.mark.parametrize("way", WEIGHTS)
@pytest.mark.parametrize("stack", [(), ("lat", "lon"), ("lon", "lat")])
def test_weights_are_matched_by_coordinate(way, stack):
    points = read(CUBE.stack(z=stack) if stack else CUBE, feature_dim="time")
    spread = np.tile if stack == ("lon", "lat") else np.repeat
    assert_array_equal(checks.weights(WEIGHTS[way], points), spread(COSINE.data, 5))


def test_a_fit_and_an_update_use_them():
    weights, points = (CUBE.lat - 39.9)[::-1], read(CUBE, feature_dim="time")
    mean = CUBE.weighted(weights).mean(["lat", "lon"])
    model = kmeans.fit(points, 1, sample_weight=weights)
    assert_allclose(model.centroids[0], mean, rtol=1e-6)
    assert_allclose(model.update(CUBE, sample_weight=weights, decay=0).centroids[0], mean, 1e-6)


@pytest.mark.parametrize(
    ("weights", "fault"),
    [(COSINE[1:], "no weight at lat 40.0"), (CUBE.time.dt.day, "3 values along 'time'")],
)
def test_weights_that_do_not_match(weights, fault):
    with pytest.raises(ValueError, match=fault):
        kmeans.fit(read(CUBE, feature_dim="time"), 2, sample_weight=weights)
