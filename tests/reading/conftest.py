import os

import pytest

from kmeans.reading import chunks
from tests import clusters


@pytest.fixture
def small_chunks(monkeypatch):
    """Small files then come in many chunks, as huge ones do."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)


@pytest.fixture
def s3_options(monkeypatch):
    """The storage options of a mock S3 server on this machine."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    port = clusters.free_port()
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{port}"}
    with clusters.process("-m", "moto.server", "-H", "127.0.0.1", "-p", port):
        clusters.eventually(lambda: clusters.is_listening(port))
        yield options


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
