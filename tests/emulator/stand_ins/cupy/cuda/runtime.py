"""What the CUDA runtime says of a machine with two emulated GPUs."""


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


def deviceSynchronize():
    """Kernels have ended by the time that their launch returns."""


def driverGetVersion():
    return 13000


def runtimeGetVersion():
    return 12090


def getDeviceCount():
    return 2


def memGetInfo():
    return 2**30, 2**31


def getDeviceProperties(device):
    return {"name": b"emulated on the CPU", "multiProcessorCount": 1}
