"""NVRTC compiles every kernel, and keeps the arithmetic as written, which no emulator can see."""

import os
import re
import sys
from itertools import cycle, product, starmap
from unittest import mock

import numpy as np
import pytest

from kmeans.kernels.gpu import compiler
from tests.reference import STORAGE_DTYPES

CUDA = int(os.environ.get("KMEANS_TEST_CUDA", 12))  # across_nvrtc.py sets it
FLOAT32 = compiler.reading(np.dtype(np.float32))
ARCHITECTURES = ("sm_80", "sm_90a", "sm_100")
DIVIDED = product(map(np.dtype, ("f4", "f8", "f2")), compiler.Division)
BUILDS = [
    *product(compiler.TENSOR_SCREENS.values(), ("sm_75", *ARCHITECTURES)),
    *product((FLOAT32, compiler.MEANS), ARCHITECTURES),
    # The other dtypes differ only in how a value is read, so one architecture each will do.
    *zip(map(compiler.reading, STORAGE_DTYPES[1:]), cycle(ARCHITECTURES)),
    *zip(map(compiler.preparing, STORAGE_DTYPES), cycle(ARCHITECTURES)),
    *zip(map(compiler.sampling, STORAGE_DTYPES), cycle(ARCHITECTURES)),
    *zip(starmap(compiler.dividing, DIVIDED), cycle(ARCHITECTURES)),
    *product([compiler.BY_LABEL, compiler.SPARSE], ARCHITECTURES),
]
MATRIX_INSTRUCTIONS = {"sm_75": set(), "sm_90a": {"wgmma.mma_async", "cp.async.bulk"}}
CANONICAL = {"sub.rn.f64", "fma.rn.f64", "add.rn.f64"}


@pytest.fixture(autouse=True)
def _needs_nvrtc(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    if sys.platform != "linux":
        pytest.skip("the test extra brings NVRTC only on Linux")


def name_of(given):
    if isinstance(given, compiler.Unit):
        return f"{given.division.name if given.division else given.files[-1]} {given.constant}"
    return given


def arithmetic_in(ptx):
    instruction = r"\b(?:add|sub|mul|mad|fma|div|sqrt)(?:\.\w+)*\.f\d\d\b|\b\w+[.\w]*\.ftz[.\w]*"
    kernels = ptx.split(".entry ")[1:]
    return {text.partition("(")[0]: set(re.findall(instruction, text)) for text in kernels}


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "architecture"), BUILDS, ids=name_of)
def test_every_kernel_compiles_as_written_and_without_spills(unit, architecture):
    flags = (*compiler.EXACT_ARITHMETIC, "--ptxas-options=-v")
    binary = compiler.compile_kernels(unit, architecture, flags, CUDA)
    assert binary.cubin.startswith(b"\x7fELF")
    assert f".target {architecture}" in binary.ptx

    arithmetic = arithmetic_in(binary.ptx)
    spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill", binary.log)
    assert spills == [("0", "0")] * len(arithmetic)
    # Without ".rn" the assembler is free to fuse an operation, and ".ftz" would flush subnormals.
    for instruction in set().union(*arithmetic.values()):
        assert re.fullmatch(r"\w+\.rn\.f(32|64)", instruction)
    if unit == compiler.MEANS:
        assert arithmetic["paired_distances"] == CANONICAL
    elif unit in compiler.TENSOR_SCREENS.values():
        found = set(re.findall(r"\b\w*mma\.\w+|cp\.async\.(?:cg|bulk)", binary.ptx))
        expected = MATRIX_INSTRUCTIONS.get(architecture, {"mma.sync", "cp.async.cg"})
        expected = expected | {"cp.async.cg"} if expected and "halves" in unit.files else expected
        assert found - {"wgmma.fence", "wgmma.commit_group", "wgmma.wait_group"} == expected
        assert "Performance Loss" not in binary.log
        if architecture == "sm_90a":  # its warpgroups share out exactly these among themselves
            assert "Used 168 registers" in binary.log
            # The emulator cannot tell whether the products may see what was copied.
            waits = re.findall(r"cp\.async\.wait_group[^;]*;\s*(?://.*\s*)*(\S+);", binary.ptx)
            assert waits == ["fence.proxy.async.shared::cta"] * ("halves" in unit.files)
    elif unit.files == compiler.ROW_FILES:
        assert arithmetic["label_distances"] == arithmetic["all_distances"] == CANONICAL


@pytest.mark.slow
def test_the_checks_see_contraction_and_flushing():
    careless = compiler.compile_kernels(FLOAT32, "sm_80", ("--fmad=true", "--ftz=true"))
    found = arithmetic_in(careless.ptx)
    assert {"sub.f64", "add.f64", "cvt.ftz.f64.f32"} <= found["label_distances"]


def test_a_new_process_compiles_only_what_has_changed_or_is_damaged(tmp_path, monkeypatch):
    compiling = mock.Mock(wraps=compiler.compiled)
    monkeypatch.setattr(compiler, "compiled", compiling)

    def is_compiled(architecture="sm_80"):
        compiling.reset_mock()
        binary = compiler.compile_kernels.__wrapped__(compiler.SPARSE, architecture)
        assert binary.cubin.startswith(b"\x7fELF")
        return compiling.called

    assert (is_compiled(), is_compiled()) == (True, False)
    (path,) = (tmp_path / "cache").iterdir()
    whole = path.read_bytes()
    for damaged in b"", whole[:-9], whole[:200] + bytes(20) + whole[220:]:
        path.write_bytes(damaged)
        assert (is_compiled(), is_compiled()) == (True, False)
    assert is_compiled("sm_90a")
    files = compiler.sources()
    monkeypatch.setattr(compiler, "sources", lambda: {**files, "team.cuh": files["team.cuh"] + " "})
    assert is_compiled()
    monkeypatch.setattr(compiler, "version", lambda major: (major, 99))
    assert is_compiled()


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="cache cannot be written.* CUPY_CACHE_DIR"):
        assert compiler.compile_kernels.__wrapped__(compiler.SPARSE, "sm_80").cubin


def test_an_unknown_architecture_is_named():
    with pytest.raises(RuntimeError, match="cannot compile the kernels for sm_1:"):
        compiler.compile_kernels(FLOAT32, "sm_1")


def test_a_missing_nvrtc_names_its_extra():
    with pytest.raises(RuntimeError, match=r"(?s)need NVRTC 99.*cuda99 extra"):
        compiler.compile_kernels(FLOAT32, "sm_75", cuda=99)
