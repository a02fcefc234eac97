"""The points, made on the device. Every process makes the same ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from benchmarks.workloads import patches, start_for

EPOCHS = 20
SLAB_VALUES = 2**26


@dataclass(frozen=True)
class Workload:
    """Overlapping clusters."""

    n: int
    d: int
    k: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.n:,} × {self.d}, k={self.k:,}, {self.dtype}"

    def generate(self) -> tuple[Any, Any]:
        """The points and the start. Two centres are about four standard deviations apart."""
        import cupy

        random = cupy.random.default_rng(0)
        centres = random.standard_normal((self.k, self.d), "f4") * (3 / self.d**0.5)
        points, step = cupy.empty((self.n, self.d), self.dtype), SLAB_VALUES // self.d
        for start in range(0, self.n, step):
            size = min(step, self.n - start)
            noise = random.standard_normal((size, self.d), "f4")
            points[start : start + size] = centres[random.integers(0, self.k, size)] + noise
        return points, points[: self.k].copy()


@dataclass(frozen=True)
class Windows(Workload):
    """Real data: the `patches` workload, scaled to [0, 1] and repeated up to n rows."""

    def __str__(self) -> str:
        return f"{self.n:,} photo windows, k={self.k:,}"

    def generate(self) -> tuple[Any, Any]:
        import cupy

        windows = (patches() / 255).astype(self.dtype)
        points = cupy.asarray(windows)[cupy.arange(self.n) % len(windows)]
        return points, cupy.asarray(start_for(windows, self.k).astype(self.dtype))


SHAPES = [
    (10_000_000, 3, 256),
    (10_000_000, 128, 1024),
    (2_000_000, 768, 4096),
    (10_000_000, 64, 16),
]
WORKLOADS = [Workload(*shape, dtype) for dtype in ("float32", "float16") for shape in SHAPES]
WORKLOADS.insert(len(SHAPES), Windows(10_000_000, 36, 256, "float32"))
