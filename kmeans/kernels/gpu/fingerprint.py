"""The fingerprint of `kmeans.kernels.cpu.fingerprint`, for rows on the device."""

from __future__ import annotations

from functools import cache

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.cpu import fingerprint as on_host
from kmeans.kernels.exact.randomness import mixed
from kmeans.kernels.gpu.compiler import preparing
from kmeans.kernels.gpu.divided import stored, unit_for
from kmeans.kernels.gpu.launch import kernel, team_size
from kmeans.kernels.gpu.transfer import upload
from kmeans.kernels.gpu.verdict import require


def fingerprint(rows: DeviceArray, first_row: int) -> int:
    _self_test(cupy.cuda.Device().id, rows.dtype)
    return _fingerprint(rows, first_row)


def _fingerprint(rows: DeviceArray, first_row: int) -> int:
    keys, hashes = on_host.keys_and_hashes(rows, first_row, cupy)
    team = team_size(len(keys))
    kernel("hash_rows", unit_for(rows, preparing), len(rows) * team)(
        team, *stored(rows), *rows.shape, keys, len(keys), hashes
    )
    return int(mixed(hashes).sum())


@cache  # a failure is not cached, and so is raised on every call
def _self_test(device: int, storage: np.dtype) -> None:
    rows = np.random.default_rng(0).integers(0, 100, (20, 37)).astype(storage)
    require("hash_rows", _fingerprint(upload(rows, storage), 5), on_host.fingerprint(rows, 5))
