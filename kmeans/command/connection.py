"""The flags that say which cluster a command works on, and the connection to it."""

from __future__ import annotations

import argparse
import asyncio
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client, LocalCluster, Security


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "cluster", "By default, a new one on this machine, unless the job is short."
    )
    where = group.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="such as tls://10.0.0.1:8786")
    where.add_argument(
        "--scheduler-file", type=Path, metavar="FILE", help="the file that a scheduler wrote"
    )
    where.add_argument(
        "--memory-limit",
        metavar="SIZE",
        help="for all of the new cluster's workers together, such as 8GB (default: the machine's)",
    )
    add_dashboard_address(group)
    for flag, what in (
        ("--tls-ca-file", "the certificate of the cluster's authority"),
        ("--tls-cert", "this client's certificate"),
        ("--tls-key", "this client's private key"),
    ):
        group.add_argument(flag, type=Path, metavar="FILE", help=f"{what} (default: Dask's config)")


def add_dashboard_address(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--dashboard-address",
        metavar="[HOST:]PORT",
        help="for the new cluster's dashboard, which has no password "
        "(default: 127.0.0.1:8787, or a free port if that is taken)",
    )


def is_asked_for(options: argparse.Namespace) -> bool:
    """Whether any of these flags was given."""
    add_arguments(parser := argparse.ArgumentParser())
    return any(getattr(options, name) is not None for name in vars(parser.parse_args([])))


@contextmanager
def connect(
    options: argparse.Namespace,
    *,
    timeout: float | None = None,
    set_as_default: bool = True,
    in_process: bool = False,
) -> Iterator[Client]:
    """A client of the cluster that `options` name. Only a cluster started here is closed after.

    `timeout` is the seconds allowed for connecting or starting; by default, Dask's own limit.
    `in_process` is as in `local_cluster`.
    """
    import dask.config
    from dask.utils import parse_timedelta
    from distributed import Client

    from kmeans.command.local_cluster import local_cluster

    seconds = timeout or parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    dashboard = options.dashboard_address
    if dashboard is not None and (options.scheduler or options.scheduler_file):
        raise ValueError(
            "--dashboard-address is for the cluster that the command starts, and a running "
            "scheduler has its dashboard already. Leave the flag out, or give it to that scheduler."
        )
    address = _address(options)
    security = _security(options, address)
    logging.getLogger("distributed.client").addFilter(_is_news)
    target: LocalCluster | str
    with ExitStack() as stack:
        if address is None:
            new = local_cluster(_memory_limit(options), timeout, in_process, dashboard)
            target = stack.enter_context(new)
        else:
            asyncio.run(_knock(target := address, security, seconds))
        client = Client(target, security=security, timeout=seconds, set_as_default=set_as_default)
        yield stack.enter_context(closing(client))  # `with client` would make it the current one


def _is_news(record: logging.LogRecord) -> bool:
    """False for the cancelled reconnection that Dask logs on closing a client with no scheduler."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


async def _knock(address: str, security: Security | None, seconds: float) -> None:
    """Check that the scheduler answers. A Client would wait for ever on a frozen one."""
    from distributed import Security
    from distributed.comm import connect

    arguments = (security or Security()).get_connection_args("client")
    try:
        comm = await asyncio.wait_for(connect(address, seconds, **arguments), seconds)
    except OSError as error:
        reason = str(error) or f"no answer within {seconds:g} s"
        raise ConnectionError(
            f"Cannot connect to the scheduler at {address}: {reason}. Check that it is running. "
            "If it uses TLS, the address must start with tls://, and the certificates be its own."
        ) from error
    await comm.close()


def _address(options: argparse.Namespace) -> str | None:
    if options.scheduler == "":
        raise ValueError("--scheduler is empty. Give an address, or leave the flag out.")
    if options.scheduler_file is None:
        return options.scheduler
    # Given the file itself, a Client would wait for ever for it to appear.
    try:
        return str(json.loads(options.scheduler_file.read_text())["address"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"--scheduler-file {options.scheduler_file} gives no address ({error}). "
            "Name the file that a running scheduler wrote for its own --scheduler-file."
        ) from error


def _security(options: argparse.Namespace, address: str | None) -> Security | None:
    from distributed import Security

    given = {}
    for flag, field, path in (
        ("--tls-ca-file", "tls_ca_file", options.tls_ca_file),
        ("--tls-cert", "tls_client_cert", options.tls_cert),
        ("--tls-key", "tls_client_key", options.tls_key),
    ):
        if path is not None:
            if not path.is_file():
                raise ValueError(f"{flag} {path} is not a file. Give the path of a PEM file.")
            given[field] = str(path)
    if not (address or "").startswith("tls://"):
        if given:
            raise ValueError("The --tls flags need a scheduler whose address starts with tls://.")
        return None
    security = Security(**given)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise ValueError(
            f"The TLS files cannot be loaded ({error}). "
            "Check that they are in PEM format, and that --tls-key is the key of --tls-cert."
        ) from error
    if context is None:
        raise ValueError(
            f"{address} admits only clients with a certificate. "
            "Give --tls-ca-file, --tls-cert and --tls-key."
        )
    return security


def _memory_limit(options: argparse.Namespace) -> int | None:
    from dask.utils import parse_bytes

    if options.memory_limit is None:
        return None
    with suppress(ValueError):
        if (size := parse_bytes(options.memory_limit)) > 0:
            return size
    raise ValueError(f"--memory-limit must be a size such as 8GB, not {options.memory_limit!r}.")
