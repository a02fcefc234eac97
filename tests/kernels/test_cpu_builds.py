"""The kernels, compiled for other processors than this one, give the same bits."""

import os
import platform
import subprocess
import sys

import pytest

import kmeans
from kmeans.kernels.cpu.target import INSTRUCTION_SET
from tests import ROOT, reference

pytestmark = pytest.mark.slow
needs_avx2 = pytest.mark.skipif(
    INSTRUCTION_SET not in ("avx2", "avx512"), reason="this processor cannot run AVX2"
)

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
SCRIPT = """
import sys, pytest
from kmeans.kernels.cpu import target
assert target.INSTRUCTION_SET == sys.argv[1], target.INSTRUCTION_SET
target.PANEL = int(sys.argv[2])
from tests.kernels.test_cpu_builds import fitted
fitted().save(sys.argv[3])
sys.exit(pytest.main(["-qx", "-p", "no:cacheprovider", "tests/kernels/test_cpu_kernels.py"]))
"""


def fitted():
    points = reference.blobs(3000, 21, 30)
    weights = points[:, 0].astype(float) ** 2
    return kmeans.fit(points, 130, init="k-means||", sample_weight=weights, device="cpu")


@pytest.mark.parametrize(
    ("name", "panel", "environment"),
    [
        pytest.param(
            "generic" if platform.machine() in ("x86_64", "AMD64") else INSTRUCTION_SET,
            8,
            {"NUMBA_CPU_NAME": "generic"},
            id="generic",
        ),
        # Where AVX2 is the processor's best, every other test runs that build.
        *([pytest.param("avx2", 8, AVX2, id="avx2")] if INSTRUCTION_SET == "avx512" else []),
        # LLVM splits vectors that are too wide, so AVX-512's layout can be run without it.
        pytest.param("avx2", 16, AVX2, id="avx512-layout", marks=needs_avx2),
    ],
)
def test_build(name, panel, environment, tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "KMEANS_TEST_EXAMPLES": "20"}
    child = subprocess.run(
        [sys.executable, "-c", SCRIPT, name, str(panel), tmp_path / "model.npz"],
        env={**os.environ, **environment, **settings},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    assert child.stderr.count("Compiling the k-means kernels") == 1
    assert reference.bits(kmeans.load(tmp_path / "model.npz")) == reference.bits(fitted())
