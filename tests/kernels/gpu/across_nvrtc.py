"""Compile every kernel with the oldest and newest NVRTC of each extra: `make test-nvrtc`.

Each is installed alone in an environment, where `cuda.pathfinder` finds it as it would a user's.
Arguments go to pytest.
"""

import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from itertools import product
from pathlib import Path

from tests import ROOT

TEST = "test_compiler.py::test_every_kernel_compiles_as_written_and_without_spills"


def requirement(cuda):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (found,) = (each for each in project["optional-dependencies"][f"cuda{cuda}"] if "nvrtc" in each)
    return found


def passes(cuda, resolution, arguments):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        python = Path(folder, "bin", "python")
        install = sys.executable, "-m", "uv", "pip", "install", "--python", python
        subprocess.run([*install, "--resolution", resolution, requirement(cuda)], check=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (packages / "all-else.pth").write_text("\n".join(site.getsitepackages()))
        command = python, "-m", "pytest", "-q", Path(__file__).parent / TEST, *arguments
        environment = {**os.environ, "KMEANS_TEST_CUDA": str(cuda)}
        return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


if __name__ == "__main__":
    builds = product((12, 13), ("lowest", "highest"))
    failed = [f"the {end} of cuda{n}" for n, end in builds if not passes(n, end, sys.argv[1:])]
    sys.exit(f"Failed with {', '.join(failed)}" if failed else 0)
