"""Everyone who watches one call, as a single listener."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast

from kmeans.kernels.compiling import when_compiling
from kmeans.monitoring.listener import Listener
from kmeans.monitoring.progress import Log, logger, progress_display

if TYPE_CHECKING:
    from distributed import Client

_COMPILING = "Compiling the k-means kernels for this processor. They are cached for later runs."


class _Broadcast:
    def __init__(self, call: str) -> None:
        self._call = call
        self.listeners: list[Listener] = [Log()]
        self._has_dashboard = False

    def show_on(self, client: Client) -> None:
        if not self._has_dashboard:
            from kmeans.monitoring.dashboard import Dashboard

            self.listeners.append(cast(Listener, Dashboard(client, self._call)))
            self._has_dashboard = True

    def __getattr__(self, event: str) -> Callable[..., None]:
        def tell(*args: Any, **keywords: Any) -> None:
            for listener in self.listeners:
                getattr(listener, event)(*args, **keywords)

        return tell


class _ThisThread(threading.local):
    # Dask would copy a context variable to the threads that run the call's tasks.
    everyone: _Broadcast | None = None


_THREAD = _ThisThread()


@contextmanager
def listening(
    call: str, progress: bool | Literal["auto"], client: Client | None, source: str | None = None
) -> Iterator[Listener]:
    """The log, the progress display and the dashboard's entry of a `call`, such as "sweep".

    Only a thread's outermost call opens and closes those. Calls within it report to them too, and
    may supply the `client` or the `source` that it did not know.
    """
    with ExitStack() as stack:
        everyone = _THREAD.everyone or stack.enter_context(_opened(call, progress))
        if client is not None:
            everyone.show_on(client)
        if source is not None:
            everyone.reading(source)
        yield cast(Listener, everyone)


@contextmanager
def apart() -> Iterator[None]:
    """A block whose calls are no part of this thread's present one, such as a user's callback."""
    outer, _THREAD.everyone = _THREAD.everyone, None
    try:
        yield
    finally:
        _THREAD.everyone = outer


@contextmanager
def _opened(call: str, progress: bool | Literal["auto"]) -> Iterator[_Broadcast]:
    _THREAD.everyone = everyone = _Broadcast(call)
    failure = None
    try:
        everyone.listeners.append(progress_display(progress))
        level = logging.INFO if progress is False else logging.WARNING
        with when_compiling(lambda: logger.log(level, _COMPILING)):
            yield everyone
    except BaseException as error:
        failure = error
        raise
    finally:
        _THREAD.everyone = None
        everyone.closed(failure)
        del failure  # it would form a cycle with its own traceback
