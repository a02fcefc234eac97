"""All that this package uses of Dask's private or undocumented parts.

Any release of Dask may change them. tests/test_dask_internals.py then names the one that has.
distributed is imported only where it is needed, since a fit on threads does without it.
"""

from __future__ import annotations

import os
import runpy
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
from dask._task_spec import convert_legacy_graph
from dask.local import nested_get
from dask.task_spec import GraphNode
from dask.threaded import ContextAwareThreadPoolExecutor
from dask.typing import Key

if TYPE_CHECKING:
    from distributed import Client, Scheduler, Worker


@cache
def memory_limit() -> int:
    """This machine's or container's memory in bytes, without the import of all of distributed."""
    package = find_spec("distributed")
    assert package is not None
    module = Path(str(package.origin)).with_name("system.py")
    return int(runpy.run_path(str(module))["MEMORY_LIMIT"])


def meta_of(collection: Any) -> Any:
    """A Dask collection's example of its chunks. Any other object is its own example."""
    return getattr(collection, "_meta", collection)


def nodes_of(graph: Mapping[Key, Any]) -> dict[Key, GraphNode]:
    """`graph`, with tasks that are written as tuples turned into nodes."""
    return dict(convert_legacy_graph(dict(graph)))


def is_shuffle_barrier(key: Key) -> bool:
    """Whether `key` is the task between the two halves of a peer-to-peer shuffle or rechunk."""
    return isinstance(key, str) and key.startswith("shuffle-barrier-")


def nested_like(keys: list[Any], values: Mapping[Key, Any]) -> Any:
    """The `values` of `keys`, nested as those are."""
    return nested_get(keys, values)


def stacked_chunks(chunks: Sequence[Any]) -> Any:
    """2-D `chunks` of any kind, one below the other. Masks are kept."""
    from dask.array.core import concatenate3  # a scheduler's process does without

    return concatenate3([[chunk] for chunk in chunks])


def thread_pool(n_threads: int) -> Executor:
    """Threads that see their caller's context variables. They end with the pool."""
    return ContextAwareThreadPoolExecutor(n_threads, "kmeans")


def shared_span(name: str) -> AbstractContextManager[object]:
    """Like `distributed.span`, but with one span for each name: the scheduler forgets none."""
    outer = dask.get_annotations().get("span", {"name": (), "ids": ()})
    own_id = "/".join([*outer["ids"][-1:], name])
    return dask.annotate(span={"name": (*outer["name"], name), "ids": (*outer["ids"], own_id)})


def is_adaptive(cluster: object) -> bool:
    return bool(getattr(cluster, "_adaptive", None))


def is_inherited(client: Client) -> bool:
    """Whether a fork has left `client` without its threads. Its id holds its process's number."""
    return uuid.UUID(client.id[-36:]).clock_seq != os.getpid() % 2**14


def add_handler(server: Scheduler | Worker, name: str, handler: Callable[..., Any]) -> None:
    """Let others call `handler` on `server`, as the method `name` of their connection to it."""
    server.handlers[name] = handler


def serialized_masked_array(array: Any, context: Any) -> Any:
    """What distributed's own serializer makes of `array`."""
    from distributed.protocol.numpy import serialize_numpy_maskedarray

    return serialize_numpy_maskedarray(array, context)


def heartbeat_seconds(n_workers: int) -> float:
    """How often each of so many workers reports to the scheduler."""
    from distributed.scheduler import heartbeat_interval

    return heartbeat_interval(n_workers)


def add_routes(scheduler: Scheduler, rules: list[Any]) -> None:
    """Serve Tornado's `rules` on the dashboard's port."""
    scheduler.http_application.add_handlers(".*", rules)


def add_to_navigation(scheduler: Scheduler, page: str) -> str:
    """Link `page` from Dask's dashboard, if there is one, and return that dashboard's prefix."""
    for application in scheduler.http_application.applications:
        if hasattr(application, "app_paths"):  # Bokeh's
            from distributed.dashboard.scheduler import template_variables

            template_variables(scheduler)["pages"].append(page)
            return str(application.prefix.strip("/"))
    return ""
