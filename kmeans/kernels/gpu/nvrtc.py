"""NVIDIA's run-time compiler, in a chosen major version of CUDA.

NVIDIA's own bindings load the newest NVRTC that is installed, whose code the driver may refuse.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from kmeans.wording import mention


class Binary(NamedTuple):
    """One program, compiled for one architecture."""

    cubin: bytes  # empty if the program is refused, and then the log says why
    ptx: str
    log: str


def compiled(major: int, source: str, headers: Mapping[str, str], flags: Sequence[str]) -> Binary:
    """Compile a `source` that may include `headers` by name."""
    nvrtc, handle = library(major), ctypes.c_void_p()

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(nvrtc, f"nvrtc{name}")(*arguments):
            raise RuntimeError(f"nvrtc{name} failed with status {status}")

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        call(f"Get{kind}Size", handle, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        call(f"Get{kind}", handle, buffer)
        return buffer.raw

    included = len(headers), _c_strings(list(headers.values())), _c_strings(list(headers))
    call("CreateProgram", ctypes.byref(handle), source.encode(), b"kmeans.cu", *included)
    try:
        is_refused = nvrtc.nvrtcCompileProgram(handle, len(flags), _c_strings(flags))
        log = _text(output("ProgramLog"))
        if is_refused:
            return Binary(b"", "", log)
        return Binary(output("CUBIN"), _text(output("PTX")), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))


def version(major: int) -> tuple[int, int]:
    numbers = ctypes.c_int(), ctypes.c_int()
    library(major).nvrtcVersion(*map(ctypes.byref, numbers))
    return numbers[0].value, numbers[1].value


@cache
def library(major: int) -> ctypes.CDLL:
    """The NVRTC of CUDA `major`, found as CuPy finds it."""
    from cuda import pathfinder

    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")  # and the builtins, which it would not find
        return ctypes.CDLL(f"libnvrtc.so.{major}")
    except (OSError, pathfinder.DynamicLibNotFoundError) as error:
        raise RuntimeError(
            f"The GPU kernels need NVRTC {major}: {error}\n"
            f"Install dask-kmeans with its cuda{major} extra, " + mention("or use {device='cpu'}.")
        ) from error


def _c_strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _text(c_string: bytes) -> str:
    return c_string.rstrip(b"\0").decode().strip()
