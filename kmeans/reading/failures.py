"""Libraries' failures, as errors that name the file and the remedy."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from lzma import LZMAError
from zipfile import BadZipFile

from kmeans.wording import mention

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

_UNPACKING = (zlib.error, LZMAError, BadZipFile, ZstdError)
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, *_UNPACKING)


def require(module: str, extra: str, needer: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{needer} needs {module}. Install it with: pip install 'dask-kmeans[{extra}]'",
            name=module,
        )


@contextmanager
def readable(name: str, *own_errors: type[Exception]) -> Iterator[None]:
    """Turn a library's failure to read the file `name` into a ValueError that explains it."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *own_errors)
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not text in the expected encoding ({error}). Name its own, as in "
            + mention("{encoding='cp1252'} or {encoding='utf-16'}, or its {format} if not text.")
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        raise ValueError(
            f"{name} cannot be opened: {error}. Every worker must be able to read it at that path."
        ) from error
    except (ConnectionError, TimeoutError):
        raise  # no fault of the file
    except damage as error:
        raise ValueError(
            f"{name} cannot be read: {str(error).rstrip('.')}. It may be truncated, damaged or of "
            + mention("another format. Copy or write it again, or name its {format}.")
        ) from error
