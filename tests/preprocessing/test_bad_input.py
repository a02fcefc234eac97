import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import kmeans
from kmeans.kernels import gpu
from tests import reference

POINTS = reference.blobs(10, 3, 2)
MANY = reference.blobs(3000, 4, 2)


def replaced(array, index, value):
    result = array.copy()
    result[index] = value
    return result


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"points": POINTS[:, 0]}, ValueError, r"2-D.*\(10,\).*reshape"),
        ({"points": POINTS[None]}, ValueError, r"2-D.*\(1, 10, 3\)"),
        ({"points": POINTS[:0]}, ValueError, "no rows"),
        ({"points": POINTS[:, :0]}, ValueError, "0 columns"),
        ({"points": da.zeros((5, 2**20 + 1))}, ValueError, "from 1 to 1048576 features"),
        ({"points": POINTS * 1j}, TypeError, "complex64.*real numbers"),
        ({"points": POINTS.astype(str)}, TypeError, "real numbers"),
        ({"points": replaced(POINTS.astype(object), 3, "a")}, ValueError, "object.*number.*'a'"),
        ({"points": [[1, 2], [3]]}, ValueError, "different lengths"),
        ({"points": scipy.sparse.coo_array(POINTS[0])}, ValueError, "2-D"),
        ({"points": None}, TypeError, "NoneType"),
        ({"points": POINTS.astype(float) * 1e200}, ValueError, "overflow.*Scale"),
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 11}, ValueError, "k=11 .* 10 rows"),
        ({"k": 2.0}, TypeError, "k must be an int"),
        ({"k": True}, TypeError, "k must be an int"),
        ({"init": "kmeans++"}, ValueError, r"one of .*k-means\+\+"),
        ({"init": POINTS[:3]}, ValueError, r"\(3, 3\).*\(2, 3\)"),
        ({"init": replaced(POINTS[:2], (1, 2), np.nan)}, ValueError, "nan at row 1, column 2"),
        ({"init": np.full((2, 3), 1e60)}, ValueError, "finite in float32"),
        ({"max_iter": 0}, ValueError, "max_iter must be at least 1"),
        ({"tol": -1}, ValueError, "tol must be"),
        ({"tol": np.nan}, ValueError, "tol must be"),
        ({"tol": "small"}, TypeError, "tol must be a number"),
        ({"random_state": -1}, ValueError, "random_state must be at least 0"),
        ({"random_state": 2**64}, ValueError, r"below 2\*\*64"),
        ({"random_state": 0.5}, TypeError, "random_state must be a"),
        ({"sample_weight": np.ones(9)}, ValueError, "9 weights for 10 rows"),
        ({"sample_weight": np.ones((10, 1))}, ValueError, "1-D"),
        ({"sample_weight": np.zeros(10)}, ValueError, "all zeros"),
        ({"sample_weight": replaced(np.ones(10), 7, -2)}, ValueError, "-2 at row 7"),
        ({"sample_weight": replaced(np.ones(10), 7, np.nan)}, ValueError, "NaN at row 7"),
        ({"sample_weight": replaced(np.ones(10), 7, np.inf)}, ValueError, "infinity at row 7"),
        ({"sample_weight": np.ma.masked_equal(np.arange(10), 7)}, ValueError, "masked .* row 7"),
        ({"device": "cuda"}, ValueError, "device must be one of"),
        ({"client": "tcp://127.0.0.1:8786"}, TypeError, r"Client\(address\)"),
        ({"progress": "yes"}, ValueError, "progress must be"),
        ({"n_init": 0}, ValueError, "n_init must be at least 1"),
        ({"effort": -1}, ValueError, "effort must be"),
        ({"persist": "yes"}, ValueError, "persist must be"),
        ({"resume": None}, ValueError, "resume must be"),
        ({"checkpoint": 3}, TypeError, "checkpoint must be"),
        ({"max_samples": 1}, ValueError, "1 row, fewer than k=2"),
        ({"max_samples": 0.1}, ValueError, "1 row, fewer than k=2"),
        ({"max_samples": 5.0}, ValueError, "not a share"),
        ({"max_samples": "all"}, TypeError, "max_samples must be"),
        ({"metric": "manhattan"}, ValueError, "metric must be one of"),
        ({"missing": None}, ValueError, "missing must be one of"),
        ({"standardize": "yes"}, ValueError, "standardize must be"),
        ({"standardize": True, "metric": "cosine"}, ValueError, "does not go with"),
        ({"metric": "cosine", "init": [[1, 0, 0], [0, 0, 0]]}, ValueError, "Row 1 of init.*zero"),
        ({"sample_weight": "w"}, ValueError, "names a column, but an array is not a table"),
        ({"sample_weight": np.zeros(10), "standardize": True}, ValueError, "all zeros"),
        ({"sample_weight": -np.ones(10), "standardize": True}, ValueError, "-1 at row 0"),
        ({"points": POINTS[:0], "standardize": True}, ValueError, "no rows"),
        ({"points": POINTS * np.nan, "missing": "skip"}, ValueError, "leaves 0 of the 10 rows"),
        ({"points": POINTS * [1, np.nan, 1], "missing": "mean"}, ValueError, "Column 1 .*no value"),
        ({"callback": 3}, TypeError, "callback must be"),
    ],
)
def test_the_error_names_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        kmeans.fit(**{"points": POINTS, "k": 2, **arguments})


@pytest.mark.parametrize("chunks", [None, (700, 3)])
@pytest.mark.parametrize(
    ("points", "name"),
    [
        (replaced(MANY, np.s_[2990:, 2:], np.nan), "NaN"),
        (replaced(MANY, (2990, 2), -np.inf).astype(np.float16), "infinity"),
        (replaced(np.ma.array(MANY), (2990, 2), np.ma.masked), "a masked value"),
        (replaced(np.ma.array(MANY, np.int8), (2990, 2), np.ma.masked), "a masked value"),
    ],
)
def test_a_bad_value_is_named_by_row_and_column(points, name, chunks):
    points = points if chunks is None else da.from_array(points, chunks)
    model, message = kmeans.fit(MANY, 2, max_iter=1), f"{name} at row 2990, column 2"
    with pytest.raises(ValueError, match=message):
        kmeans.fit(points, 2)
    for method in (model.predict, model.transform):
        with pytest.raises(ValueError, match=message):
            np.asarray(method(points))


@pytest.mark.parametrize("missing", ["skip", "mean"])
@pytest.mark.parametrize("chunks", [None, 300])
def test_infinity_is_an_error_even_in_a_missing_row(missing, chunks):
    points = replaced(MANY, np.s_[2990, 1:3], [np.nan, np.inf])
    points = points if chunks is None else da.from_array(points, chunks)
    model = kmeans.fit(MANY, 2, init="random", max_iter=1, missing=missing)
    with pytest.raises(ValueError, match="infinity at row 2990, column 2"):
        kmeans.fit(points, 2, missing=missing)
    with pytest.raises(ValueError, match="infinity at row 2990, column 2"):
        np.asarray(model.predict(points))


@pytest.mark.parametrize("rows", [np.s_[2990], np.s_[2990:]])
def test_a_bad_value_keeps_its_row_number_under_max_samples(rows):
    with pytest.raises(ValueError, match="NaN at row 2990, column 0"):
        kmeans.fit(replaced(MANY, rows, np.nan), 2, init="random", max_samples=300)


def test_a_zero_vector_has_no_cosine():
    points, model = replaced(MANY, 2990, 0), kmeans.fit(MANY, 2, init="random", metric="cosine")
    with pytest.raises(ValueError, match=r'zero vector at row 2990\..*missing="skip"'):
        kmeans.fit(da.from_array(points, 700), 2, metric="cosine")
    with pytest.raises(ValueError, match="zero vector at row 2990"):
        model.predict(points)


def test_a_mask_that_hides_nothing_is_no_flaw():
    masked = np.ma.array(POINTS, mask=np.zeros(POINTS.shape, bool))
    assert reference.bits(kmeans.fit(masked, 2)) == reference.bits(kmeans.fit(POINTS, 2))


def test_bad_settings_are_refused_before_any_chunk_is_computed():
    def fail(block):
        raise AssertionError("computed")

    lazy = da.from_array(POINTS).map_blocks(fail, meta=POINTS[:0])
    for bad in ({"k": 11}, {"init": POINTS}, {"sample_weight": [1]}, {"device": "tpu"}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            kmeans.fit(**{"points": lazy, "k": 2, **bad})


def test_gpu_without_one(monkeypatch):
    monkeypatch.setattr(gpu, "unavailable_reason", lambda: "no CUDA device is visible")
    with pytest.raises(ValueError, match=r'no GPU .* no CUDA device is visible.*device="auto"'):
        kmeans.fit(POINTS, 2, device="gpu")
    with pytest.raises(ValueError, match="no GPU"):
        kmeans.fit(POINTS, 2).predict(POINTS, device="gpu")
