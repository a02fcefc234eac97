import os
import sys
from pathlib import Path

import pytest

from tests.deployments import make_certificates


@pytest.fixture(scope="package", autouse=True)
def _isolated():
    """This process has namespaces of its own, and this environment's programs on its path."""
    if "KMEANS_TEST_ISOLATED" not in os.environ:
        pytest.fail("start this through tests/isolated/run, or it would change this machine")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls") / "certificates")
