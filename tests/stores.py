"""A mock S3 server on this machine."""

import os
from contextlib import contextmanager

import pytest

from tests import clusters


@contextmanager
def mock_s3():
    """Its storage options. Meanwhile the environment leads to no other server."""
    port = clusters.free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with clusters.process("-m", "moto.server", "-H", "127.0.0.1", "-p", port):
            clusters.eventually(lambda: clusters.is_listening(port), 120)
            yield {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{port}"}
