"""The result of `quantize`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from kmeans.engine.arrays import fresh_name, shared
from kmeans.kernels.arrays import DeviceArray, is_cupy, to_host
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Preparation
from kmeans.many.coding import Coder, Encoder
from kmeans.many.models import labeller_of
from kmeans.model import Model
from kmeans.reading import Points, Schema, read_as
from kmeans.reading.validation import real_array
from kmeans.storage import many_files, model_file
from kmeans.storage.locations import PathOrUrl, StorageOptions
from kmeans.storage.many_files import CodebookFits

if TYPE_CHECKING:
    from distributed import Client


class Quantizer:
    """Codebooks that turn rows into a few small integers, and back.

    Like a `Model`, it is an immutable value in host memory.

    Attributes
    ----------
    codebooks : ndarray of shape (levels, subspaces, k, d / subspaces)
        In the space that is clustered: that of unit rows under cosine, or of scaled ones.
    counts : ndarray of shape (levels, subspaces, k)
        The fitted rows that have each code.
    errors : ndarray of shape (levels,)
        The fitted rows' mean squared error after each level.
    within : Model or None
        The model whose centroid is taken off first.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    def __init__(self, stored: CodebookFits) -> None:
        self.codebooks, self.counts, self.errors = stored.codebooks, stored.counts, stored.errors
        for array in self.codebooks, self.counts, self.errors:
            array.flags.writeable = False
        self.within = Model._of(stored.within) if stored.within else None
        self._first = Model._of(stored.first)

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices and code paths that ran."""
        return self._first.devices

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The features' names, if they have any."""
        return self._first.columns

    def encode(self, points: Any, *, device: Device = "auto", client: Client | None = None) -> Any:
        """An array with each row's codes, lazy for lazy input, of the smallest unsigned type.

        First comes the label of `within`, and then each level's code in each of the subspaces.
        Under ``missing="skip"`` the array is masked. The arguments are as in `Model.predict`.
        """
        source = read_as(points, self._schema)
        encoder = self._encoder(source, device, client)
        if self._first.missing != "skip":
            return encoder.codes(source.data, self._code_dtype)
        results = encoder.codes_and_errors(source.data)[:, :-1]
        mask = partial(_masked, self._code_dtype)
        if not isinstance(results, da.Array):
            return mask(results)
        return results.map_blocks(mask, meta=mask(np.empty((0, 0))))

    def decode(self, codes: Any) -> Any:
        """The `(n, d)` rows that `codes` stand for, lazy for lazy codes. Masked codes give NaN.

        They are in the points' own units; under cosine, in those of unit rows.
        """
        coder, array = self._coder("cpu"), real_array("codes", codes)
        if array.ndim != 2 or array.shape[1] != coder.n_codes or array.dtype.kind not in "iu":
            raise ValueError(
                f"codes are {array.dtype} of shape {array.shape}. "
                f"Give integers of shape (rows, {coder.n_codes}), as encode returns them."
            )
        decoding = coder, self._first._preparation
        if not isinstance(array, da.Array):
            return _decoded(decoding, array)
        return da.map_blocks(
            _decoded,
            shared(fresh_name("centroids"), decoding),
            array.rechunk({1: -1}),
            name=fresh_name("decode"),
            chunks=(array.chunks[0], self._schema.n_features),
            meta=np.empty((0, 0), self.codebooks.dtype),
        )

    def save(self, path: PathOrUrl, storage_options: StorageOptions = None) -> None:
        """Write one `.npz` file at a path or URL, whole or not at all. `load` reads it."""
        model_file.write(self.__getstate__(), path, storage_options)

    def __repr__(self) -> str:
        levels, subspaces, k, width = self.codebooks.shape
        within = f", within={len(self.within.counts)}" if self.within else ""
        return (
            f"Quantizer(k={k}, d={subspaces * width}, subspaces={subspaces}, levels={levels}"
            f"{within}, error={self.errors[-1]:.6g}, devices={self.devices})"
        )

    def __getstate__(self) -> bytes:
        arrays = self.codebooks, self.counts, self.errors
        return many_files.encode(CodebookFits(*arrays, self._first, self.within))

    def __setstate__(self, content: bytes) -> None:
        stored = many_files.decode(content, "The pickle")
        assert isinstance(stored, CodebookFits)
        Quantizer.__init__(self, stored)

    @property
    def _schema(self) -> Schema:
        return self._first._schema

    @property
    def _code_dtype(self) -> np.dtype:
        k = max(self.codebooks.shape[2], len(self.within.counts) if self.within else 0)
        return np.min_scalar_type(k - 1)

    def _coder(self, device: Device) -> Coder:
        coarse = labeller_of(self.within, device) if self.within else None
        return Coder(coarse, self.codebooks, device)

    def _encoder(self, points: Points, device: Device, client: Client | None) -> Encoder:
        labeller = self._first._labeller(points, device, client)
        return Encoder(**vars(labeller), coder=self._coder(labeller.device))


def _masked(dtype: np.dtype, results: DeviceArray) -> np.ndarray:
    is_skipped = np.isnan(results := to_host(results))
    return np.ma.MaskedArray(
        np.where(is_skipped, 0, results).astype(dtype), is_skipped, fill_value=0
    )


def _decoded(decoding: tuple[Coder, Preparation], given: DeviceArray) -> DeviceArray:
    coder, preparation = decoding
    codes = np.ma.filled(to_host(given), 0)
    limits = np.full(coder.n_codes, coder.codebooks.shape[2])
    if coder.coarse:
        limits[0] = len(coder.coarse.centroids)
    for row, column in np.argwhere((codes < 0) | (codes >= limits))[:1]:
        raise ValueError(
            f"codes has {codes[row, column]} in column {column}, whose codes go from 0 to "
            f"{limits[column] - 1}. Give it what this quantizer has encoded."
        )
    rows = np.array(preparation.restored(coder.decoded(codes.astype(np.intp))))
    if np.ma.is_masked(given):
        rows[np.ma.getmaskarray(given).any(axis=1)] = np.nan
    return np.asarray(rows, like=given) if is_cupy(given) else rows
