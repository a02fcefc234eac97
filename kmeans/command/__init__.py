"""The `kmeans` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import logging
import traceback
from collections.abc import Sequence

import kmeans
from kmeans.command import (
    demo,
    doctor,
    duplicates,
    fit,
    messages,
    predict,
    quantize,
    sample,
    startup,
    sweep,
    update,
    warm,
)
from kmeans.wording import without_credentials

_COMMANDS = {
    "fit": fit,
    "predict": predict,
    "update": update,
    "sweep": sweep,
    "quantize": quantize,
    "duplicates": duplicates,
    "sample": sample,
    "demo": demo,
    "doctor": doctor,
    "warm": warm,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 0 if done, 2 for bad input or usage, else 1."""
    parser = argparse.ArgumentParser(prog="kmeans", description=kmeans.__doc__)
    parser.add_argument("--version", action="version", version=f"dask-kmeans {kmeans.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        if arguments is None and hasattr(options, "inputs"):
            startup.import_libraries()
        return int(_COMMANDS[options.command].run(options))
    except Exception as error:
        if getattr(options, "traceback", False):
            messages.say(without_credentials(traceback.format_exc().rstrip()))
        is_explained = isinstance(
            error, ValueError | TypeError | OSError | ImportError | MemoryError
        )
        kind = "" if is_explained else f"{type(error).__name__}: "
        text = without_credentials(messages.in_shell_terms(error))
        messages.say(f"kmeans {options.command}: {kind}{text}")
        return 2 if isinstance(error, ValueError | TypeError) else 1
    except KeyboardInterrupt:
        logging.getLogger("asyncio").disabled = True  # it would list the waits that were cut short
        messages.say(f"kmeans {options.command}: {messages.of_interruption(options)}")
        return 1
