import rmm


def rmm_cupy_allocator(nbytes):
    return rmm.DeviceBuffer(size=nbytes)
