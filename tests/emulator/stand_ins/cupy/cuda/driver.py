"""The driver's settings for a kernel."""

import cupy

CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def funcSetAttribute(f, attribute, value):
    assert attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    is_hopper = cupy.cuda.Device().compute_capability == "90"
    assert value <= (227 if is_hopper else 64) * 1024, "a Hopper or Turing card has no more"
    f._shared_limit = value
