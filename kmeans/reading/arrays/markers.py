"""From stored numbers to true ones: what a file marks as missing, and how it packs the rest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import fresh_name
from kmeans.kernels.arrays import DeviceArray, is_cupy, widened, working_dtype
from kmeans.reading.chunks import masked
from kmeans.reading.failures import require
from kmeans.reading.options import ReadOptions
from kmeans.schema import Schema

_FILL_ATTRIBUTES = ("_FillValue", "nodata", "missing_value", "nodatavals")
NO_PACKING = {"scale_factor": 1, "add_offset": 0}


@dataclass(frozen=True)
class Markers:
    """What the attributes of an array, or of one band, say about its stored values."""

    fills: tuple[float, ...] = ()  # a cell that equals one is missing
    packing: Mapping[str, Any] = field(default_factory=dict)  # the attributes that xarray applies
    dtype: np.dtype | None = None  # as stored, which decides the type of the unpacked values
    valid: tuple[float, float] | None = None  # a cell outside this range is missing

    @classmethod
    def of(
        cls,
        attributes: Mapping[Any, Any],
        dtype: np.dtype,
        unwritten: Any = None,
        valid: tuple[float, float] | None = None,
    ) -> Markers:
        """The value of `unwritten` cells counts, unless a fill value takes its place.

        Zarr and HDF5 put zero in those unless told otherwise, so zero there declares nothing.
        """
        if dtype.kind not in "iuf":
            return cls()
        packing = {
            name: _factor(name, attributes[name]) for name in NO_PACKING if name in attributes
        }
        if packing.items() <= NO_PACKING.items():  # as rioxarray says of every GeoTIFF
            packing = {}
        fills = [fill for name in _FILL_ATTRIBUTES for fill in _numbers(attributes.get(name))]
        if not {"_FillValue", "nodata", "nodatavals", "_Unsigned"} & attributes.keys():
            fills += _numbers(unwritten or None)
        fills = [fill for fill in fills if not np.isnan(fill)]
        if (attributes.get("_Unsigned"), dtype.kind) in (("true", "i"), ("false", "u")):
            packing["_Unsigned"] = attributes["_Unsigned"]
        if dtype.kind == "f" or "_Unsigned" in packing:
            with np.errstate(over="ignore"):
                fills = [fill.astype(dtype) for fill in fills]
        if dtype == np.float32:  # its limit is often declared in six digits, as -3.40282e+38
            limit = np.finfo(dtype).max
            fills += [np.copysign(limit, fill) for fill in fills if 3.4028e38 < abs(fill) < limit]
        return cls(tuple(dict.fromkeys(fill.item() for fill in fills)), packing, dtype, valid)

    def true_values(self, stored: DeviceArray) -> DeviceArray:
        """A 2-D block in its true units, with its missing cells NaN or masked."""
        holes: Any = np.ma.getmask(stored)
        for fill in self.fills:
            holes = _equals(stored, fill) | holes
        if self.valid:
            holes = np.ma.filled((stored < self.valid[0]) | (stored > self.valid[1]), True) | holes
        if self.packing:
            require("xarray", "xarray", "An array with a scale or an offset")
            import xarray as xr

            values = stored.data if isinstance(stored, np.ma.MaskedArray) else stored
            if values.dtype.kind == "f":  # a stack of bands is floats if any one of them is
                holes = np.isnan(values) | holes
            with np.errstate(invalid="ignore"):
                packed = ("row", "column"), values.astype(self.dtype, copy=False), self.packing
            stored = xr.decode_cf(xr.Dataset({"values": packed}))["values"].data
        return with_holes(stored, holes)


@dataclass(frozen=True)
class RowDecoder:
    """Turns stored rows into true ones, by the file's markers and the user's `nodata`."""

    markers: tuple[Markers, ...]  # one for all the columns, or one for each
    nodata: float | None  # a row whose features all equal it is missing
    overrides_fill: bool

    @classmethod
    def of(cls, options: ReadOptions, markers: Sequence[Markers]) -> RowDecoder:
        """The user's `nodata`, else the file's fill values, else that of the fitted data."""
        schema = options.schema or Schema(0)
        nodata = schema.nodata if options.nodata is None else options.nodata
        is_chosen = options.nodata is not None or schema.overrides_fill
        own = list(markers)
        if is_chosen:
            # Unpacked, a fill value would pass for a measurement.
            kept = ([fill for fill in each.fills if each.packing] for each in own)
            own = [
                replace(each, fills=tuple(fill for fill in fills if fill != nodata), valid=None)
                for each, fills in zip(own, kept, strict=True)
            ]
        elif nodata is not None and not any(
            each.fills or each.packing or each.valid for each in own
        ):
            own = [Markers((nodata,))]
        if all(each == own[0] for each in own):
            own = own[:1]
        is_number = is_chosen and nodata is not None and not math.isnan(nodata)
        return cls(tuple(own), nodata if is_number else None, is_chosen)

    def recorded_in(self, schema: Schema) -> Schema:
        """`schema` with the no-data value that new data is to be read with."""
        first, *others = self.markers
        fill = None if others or first.packing else next(iter(first.fills), None)
        nodata = self.nodata if self.overrides_fill else fill
        return replace(schema, nodata=nodata, overrides_fill=self.overrides_fill)

    @property
    def summary(self) -> str:
        said = ""
        if fills := dict.fromkeys(fill for each in self.markers for fill in each.fills):
            said += f" A value of {' or '.join(map(_spelled, fills))} is missing."
        for low, high in dict.fromkeys(each.valid for each in self.markers if each.valid):
            said += f" A stored value outside {_spelled(low)} to {_spelled(high)} is missing."
        if self.nodata is not None:
            said += f" A point whose features are all {self.nodata} is missing."
        if any(each.packing.keys() & NO_PACKING for each in self.markers):
            said += " The stored scale and offset are applied."
        return said

    def dtype(self, stored: np.dtype) -> np.dtype:
        return np.dtype(self(np.zeros((1, len(self.markers)), stored)).dtype)

    def __call__(self, rows: DeviceArray) -> DeviceArray:
        """The true `rows`, lazy if they are. The input is not changed."""
        is_packed = any(each.packing for each in self.markers)
        if self.nodata is None and not (
            is_packed or any(each.fills or each.valid for each in self.markers)
        ):
            return rows
        rows = widened(rows)
        if is_cupy(meta_of(rows)) and rows.dtype.kind != "f":
            rows = rows.astype(working_dtype(rows.dtype))  # CuPy has no masked arrays
        if isinstance(rows, da.Array):
            meta = meta_of(rows).astype(self.dtype(rows.dtype))
            return rows.map_blocks(self, name=fresh_name("decode"), meta=meta)
        if len(self.markers) == 1:
            true = self.markers[0].true_values(rows)
        else:
            bands = [each.true_values(rows[:, i : i + 1]) for i, each in enumerate(self.markers)]
            true = stacked(bands, np.hstack)
        if self.nodata is None:
            return true
        missing = _equals(rows, self.nodata).all(axis=1)
        if is_packed:  # GDAL's users know it in stored units, and xarray's in true ones
            missing |= _equals(true, self.nodata).all(axis=1)
        return with_holes(true, missing[:, None])


def with_holes(values: DeviceArray, holes: DeviceArray) -> DeviceArray:
    """`values`, NaN or else masked wherever `holes`, which is broadcast, is true."""
    if not holes.any():
        return values
    if values.dtype.kind != "f":
        return masked(values, np.ma.getmaskarray(values) | holes)
    values = values.copy()
    values[np.broadcast_to(holes, values.shape)] = np.nan
    return values


def stacked(bands: Sequence[DeviceArray], stack: Any) -> DeviceArray:
    """`stack(bands)`, with their masks, which NumPy's functions drop."""
    if not any(map(np.ma.is_masked, bands)):
        return stack(bands)
    values, holes = (stack(list(map(part, bands))) for part in (np.ma.getdata, np.ma.getmaskarray))
    return with_holes(values, holes)


def _spelled(fill: float) -> str:
    return str(fill).removesuffix(".0")


def _equals(values: DeviceArray, number: float) -> DeviceArray:
    with np.errstate(over="ignore"):
        found = values == number
    return found.filled(True) if isinstance(found, np.ma.MaskedArray) else found


def _numbers(attribute: Any) -> list[Any]:
    """The numbers in an attribute, which may be one, several, or one spelled as text."""
    values = np.ravel(attribute)
    if values.dtype.kind in "SU":
        with suppress(ValueError):
            values = values.astype(float)
    return list(values) if values.dtype.kind in "iuf" else []


def _factor(name: str, attribute: Any) -> Any:
    if len(numbers := _numbers(attribute)) != 1:
        raise ValueError(
            f"The array's {name} is {attribute!r}, but must be one number. "
            "Apply it yourself, and remove the attribute."
        )
    # Given whole numbers, xarray would round the result, or overflow.
    return numbers[0] if numbers[0].dtype.kind == "f" else np.float64(numbers[0])
