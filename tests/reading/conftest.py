import pytest

from kmeans.reading import chunks
from tests import stores


@pytest.fixture
def small_chunks(monkeypatch):
    """Small files then come in many chunks, as huge ones do."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)


@pytest.fixture
def s3_options():
    with stores.mock_s3() as options:
        yield options


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
