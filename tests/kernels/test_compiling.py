"""The cache of compiled kernels."""

import shutil
import subprocess
import sys

import pytest

from kmeans.kernels import compiling

KERNEL = """
from compiling import kernel
from part import VALUE

@kernel
def value():
    return VALUE

print(value(), len(value.stats.cache_hits))
"""


@pytest.mark.slow
def test_the_cache_does_not_outlive_a_change_to_another_file(tmp_path):
    shutil.copy(compiling.__file__, tmp_path)
    (tmp_path / "entry.py").write_text(KERNEL)

    def value_and_hits(value):
        (tmp_path / "part.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", tmp_path / "entry.py"]
        return subprocess.check_output(command, text=True).split()

    assert value_and_hits(1) == ["1", "0"]
    assert value_and_hits(1) == ["1", "1"]
    assert value_and_hits(2) == ["2", "0"]
