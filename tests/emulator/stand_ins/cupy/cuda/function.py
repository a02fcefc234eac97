"""Launch the kernels of a library from `tests.emulator.build`.

Where CUDA would misread an argument of the wrong type, this refuses it.
"""

import ctypes
import os
import threading

import numpy as np

import cupy

_running = threading.Lock()  # a library has one set of fibers


def _contents(array):
    """A value that changes if a kernel writes to `array`. A huge one always counts as written."""
    return array._memory.tobytes() if array.nbytes < 2**24 else object()


class Module:
    def load(self, cubin):
        self._library = ctypes.CDLL(os.fsdecode(cubin))
        self._device_id = cupy.cuda.Device().id

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        self._name, self._device_id = funcname, module._device_id
        self.ptr, self._shared_limit = self, 48 * 1024
        self._launch = module._library[f"launch_{funcname}"]
        self._launch.restype = ctypes.c_char_p
        description = ctypes.create_string_buffer(1024)
        module._library[f"describe_{funcname}"](description)
        self._parameters = description.value.decode().split()

    def __call__(self, grid, block, args, shared_mem=0):
        (n_blocks,), (n_threads,) = grid, block
        if not (0 < n_blocks < 2**31 and 0 < n_threads <= 1024):
            raise ValueError(f"No GPU can launch {n_blocks} blocks of {n_threads} threads")
        if self._device_id != cupy.cuda.Device().id:
            raise ValueError(f"{self._name} was loaded onto another device")
        if shared_mem > self._shared_limit:
            raise ValueError(f"{self._name} has not been allowed {shared_mem} shared bytes")
        shared = np.empty(shared_mem, np.uint8)
        values = [self._stored(*pair) for pair in zip(args, self._parameters, strict=True)]
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        arrays = [argument for argument in args if isinstance(argument, cupy.ndarray)]
        with _running:
            before = [_contents(array) for array in arrays]
            fault = self._launch(n_blocks, n_threads, addresses, shared.ctypes, shared_mem)
            pairs = zip(arrays, before, strict=True)
            written = [array for array, old in pairs if _contents(array) != old]
        cupy._array.queue_step(arrays, written)
        if fault:
            raise RuntimeError(f"{self._name}: {fault.decode()}")

    def _stored(self, argument, parameter):
        """The bytes that the kernel receives, in a NumPy array."""
        is_pointer, dtype = parameter[0] == "*", np.dtype(parameter[1:])
        if is_pointer and isinstance(argument, np.uintp) and argument == 0:
            return np.array(0, np.uintp)
        kind = cupy.ndarray if is_pointer else np.generic
        if not isinstance(argument, kind) or argument.dtype.str[1:] != dtype.str[1:]:
            raise TypeError(f"{self._name} takes {parameter}, not {argument!r}")
        return np.array(argument.data.ptr, np.uintp) if is_pointer else np.array(argument)
