"""The stand-in offers only what the real CuPy does: `make test-stand-in`. It needs no GPU."""

import inspect
import re
from inspect import Parameter
from operator import attrgetter

import cupy
import pytest

from tests import emulator

NEVER_CALLED = ("cuda.memory.MemoryPointer", "add")  # the package uses only their members


def members(owner, module):
    """What a module or class of the stand-in offers, without helpers and imports."""
    for name, value in vars(owner).items():
        is_import = inspect.ismodule(value) or getattr(value, "__module__", module) != module
        is_exported = name in getattr(owner, "__all__", ())
        is_public = not name.startswith("_") and (not inspect.ismodule(owner) or not is_import)
        if is_public or is_exported:
            yield name, value


def offered():
    """Each path below `cupy`, with the stand-in's value."""
    found = {}
    for module, owner in emulator._stand_ins().items():
        if module.partition(".")[0] != "cupy" or "._" in module:
            continue
        for name, value in members(owner, module):
            path = f"{module}.{name}".removeprefix("cupy.")
            found[path] = value
            if inspect.isclass(value) and value.__module__ == module:
                found |= {f"{path}.{part}": member for part, member in members(value, module)}
    del found["FUNCTIONS"]  # a list of its own
    return found


def parameters(function):
    """Those after `self`. Compiled code has them in its docstring's first line, with C's types."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = None
    if signature is None or function is cupy.ndarray:
        line = re.match(r"\s*[\w.]+\((.*)\)", function.__doc__)[1]
        untyped = re.sub(r"\w+ (?=\w)", "", line)
        signature = inspect.signature(eval(f"lambda {untyped}: None"))
    return [each for each in signature.parameters.values() if each.name != "self"]


def assert_accepts(real, ours):
    """Any call that suits `ours` means the same to the `real` function."""
    given = parameters(ours)
    if any(each.kind == Parameter.VAR_POSITIONAL for each in given):
        return  # it passes its arguments on to NumPy
    taken = {each.name: each for each in parameters(real)}
    positional = [each.name for each in given if each.kind != Parameter.KEYWORD_ONLY]
    assert positional == list(taken)[: len(positional)]
    for each in given:
        assert each.default in (Parameter.empty, taken.pop(each.name).default)
    assert all(each.default is not Parameter.empty for each in taken.values())


OFFERED = offered()


def test_functions_methods_and_constants_are_all_found():
    assert {"sqrt", "ndarray.get", "ndarray.shape", "cuda.stream.Stream.ptds"} <= OFFERED.keys()


@pytest.mark.parametrize("path", OFFERED)
def test_cupy_has_it(path):
    ours, real = OFFERED[path], attrgetter(path)(cupy)
    if isinstance(ours, int):
        assert ours == real
    elif callable(ours) and ours is not real and path not in NEVER_CALLED:
        assert_accepts(real, ours)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda self, out=None: None,
        lambda self, *, blocking=False: None,
        lambda self, *, wait=True: None,
    ],
    ids=["position", "default", "name"],
)
def test_a_wrong_signature_is_noticed(wrong):
    with pytest.raises((AssertionError, KeyError)):
        assert_accepts(cupy.ndarray.get, wrong)
