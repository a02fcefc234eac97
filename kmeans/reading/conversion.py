"""Other libraries' arrays as NumPy or CuPy arrays, over the same memory wherever that can be."""

from __future__ import annotations

import sys
from typing import Any

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.kernels.arrays import DeviceArray, finished, is_bfloat16, is_cupy, widened
from kmeans.reading.failures import require

_HOST_PROTOCOLS = ("__array__", "__array_interface__")
_PROTOCOLS = (*_HOST_PROTOCOLS, "__dlpack__", "__cuda_array_interface__")
_DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def is_a(given: Any, module: str, *names: str) -> bool:
    """`isinstance` without an import: a module that is not loaded can have made no object."""
    return isinstance(given, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def is_array(given: Any) -> bool:
    """Whether `given` offers its values by one of the array protocols."""
    return any(hasattr(given, protocol) for protocol in _PROTOCOLS)


def is_sparse(given: Any) -> bool:
    if is_a(given, "torch", "Tensor"):
        return "sparse" in str(given.layout)
    return hasattr(type(given), "nnz") or hasattr(type(given), "nse")  # the latter is JAX's


def as_array(given: Any, keeps_bfloat16: bool = False) -> DeviceArray | da.Array:
    """A dense array of any library, or a list of its rows, as one that kernels or Dask take."""
    if is_a(given, "torch", "Tensor"):
        torch = sys.modules["torch"]
        if keeps_bfloat16 and given.dtype == torch.bfloat16:
            from ml_dtypes import bfloat16

            # NumPy cannot import that type, but can import its bits.
            return as_array(given.detach().resolve_neg().view(torch.int16)).view(bfloat16)
        given = _plain_tensor(given)
    if isinstance(given, da.Array) or is_cupy(given):
        array = given
    elif isinstance(given, list | tuple):
        array = _stacked(given)
    elif hasattr(given, "__cuda_array_interface__"):
        array = _on_gpu(given)
    elif any(hasattr(given, protocol) for protocol in _HOST_PROTOCOLS):
        array = np.asanyarray(given)
        array = array if isinstance(array, np.ma.MaskedArray) else np.asarray(array)
    else:
        is_cuda = given.__dlpack_device__()[0] in _DLPACK_CUDA
        array = _on_gpu(given) if is_cuda else np.from_dlpack(given)
    if is_bfloat16(array.dtype) and isinstance(array, da.Array) and is_cupy(meta_of(array)):
        # distributed loses this dtype when it moves or spills a CuPy chunk.
        return array.map_blocks(widened, meta=widened(meta_of(array)))
    return array if keeps_bfloat16 and is_bfloat16(array.dtype) else widened(array)


def _plain_tensor(tensor: Any) -> Any:
    """A PyTorch tensor without what keeps it from being exported."""
    torch = sys.modules["torch"]
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype != torch.float16:
        tensor = tensor.float()
    return tensor if tensor.is_cuda else tensor.cpu()


def _on_gpu(given: Any) -> DeviceArray:
    require("cupy", "cuda12", "An array on a GPU")
    import cupy

    # DLPack comes first, as PyTorch does not name its stream in the CUDA array interface.
    has_dlpack = hasattr(given, "__dlpack__")
    return finished(cupy.from_dlpack(given) if has_dlpack else cupy.asarray(given))


def _stacked(rows: list[Any] | tuple[Any, ...]) -> DeviceArray:
    if not (rows and is_array(rows[0])) or isinstance(rows[0], np.generic):
        return np.asarray(rows)
    arrays = [as_array(row) if is_array(row) else np.asarray(row) for row in rows]
    return (np.ma.stack if any(map(np.ma.is_masked, arrays)) else np.stack)(arrays)
