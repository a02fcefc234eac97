"""Everyone who watches one fit, as a single listener."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast

from kmeans.kernels.compiling import when_compiling
from kmeans.monitoring.listener import Listener
from kmeans.monitoring.progress import Log, logger, progress_display

if TYPE_CHECKING:
    from distributed import Client

_COMPILING = "Compiling the k-means kernels for this processor. They are cached for later runs."


@contextmanager
def listening(
    progress: bool | Literal["auto"], client: Client | None, source: str | None
) -> Iterator[Listener]:
    """The log, the progress display and the dashboard, until the fit of `source` ends."""
    listeners: list[Listener] = [Log()]
    everyone, failure = cast(Listener, _Broadcast(listeners)), None
    try:
        listeners.append(progress_display(progress))
        if client is not None:
            from kmeans.monitoring.dashboard import Dashboard

            listeners.append(Dashboard(client, source))
        level = logging.INFO if progress is False else logging.WARNING
        with when_compiling(lambda: logger.log(level, _COMPILING)):
            yield everyone
    except BaseException as error:
        failure = error
        raise
    finally:
        everyone.closed(failure)
        del failure  # it would form a cycle with its own traceback


class _Broadcast:
    def __init__(self, listeners: list[Listener]) -> None:
        self._listeners = listeners

    def __getattr__(self, event: str) -> Callable[..., None]:
        def tell(*args: Any) -> None:
            for listener in self._listeners:
                getattr(listener, event)(*args)

        return tell
