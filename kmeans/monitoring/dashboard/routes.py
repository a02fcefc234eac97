"""The page's routes."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from distributed import Scheduler
from tornado.web import RedirectHandler, RequestHandler

from kmeans.dask_internals import add_routes, add_to_navigation
from kmeans.monitoring.dashboard.readers import Readers

Calls = Callable[[], list[dict[str, Any]]]

_FOLDER = files("kmeans.monitoring.dashboard") / "page"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_LISTED = "number", "name", "source", "job", "part", "state", "waiting_for", "started", "seconds"


def install(scheduler: Scheduler, calls: Calls, readers: Readers) -> None:
    """Serve the page. Every link and redirect is relative, as a proxy may add a path."""
    page = ".*/kmeans"  # also below --dashboard-prefix, which the scheduler does not remember
    endings = (re.escape(file.name.removeprefix("kmeans")) for file in _FOLDER.iterdir())
    rules: list[Any] = [
        (f"{page}(|{'|'.join(endings)})", _File),
        (page + r"\.json", _Figures, {"calls": calls, "readers": readers}),
        (page + "/", RedirectHandler, {"url": "../kmeans"}),
    ]
    if prefix := add_to_navigation(scheduler, "kmeans"):  # a client's link lacks it
        below = {"url": f"{prefix}/kmeans", "permanent": False}
        rules.insert(0, ("/kmeans", RedirectHandler, below))
    add_routes(scheduler, rules)


class _Handler(RequestHandler):
    def set_default_headers(self) -> None:
        self.set_header("Content-Security-Policy", "default-src 'self'; img-src data:")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Cache-Control", "no-cache")


class _File(_Handler):
    def get(self, ending: str) -> None:
        name = "kmeans" + (ending or ".html")
        self.set_header("Content-Type", f"{_TYPES[name.split('.')[1]]}; charset=utf-8")
        self.write((_FOLDER / name).read_bytes())


class _Figures(_Handler):
    """A line for every call, and the whole of the one that `?call=` names, else of the first."""

    def initialize(self, calls: Calls, readers: Readers) -> None:
        self._calls, self._readers = calls, readers

    def get(self) -> None:
        calls, wanted = self._calls(), self.get_argument("call", "")
        chosen = [call for call in calls if str(call["number"]) == wanted] or calls
        if reader := self.get_argument("reader", ""):
            self._readers.heard(reader)
        self.write(
            {
                "calls": [{name: call[name] for name in _LISTED} for call in calls],
                "call": chosen[0] if chosen else None,
                "is_last": self._readers.is_closing,
            }
        )
