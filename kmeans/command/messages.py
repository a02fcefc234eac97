"""Errors, warnings and the log on standard error, in the shell's terms."""

from __future__ import annotations

import argparse
import logging
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from kmeans.command import flags
from kmeans.wording import Argument, Message, without_credentials

# Progress shows these, or they would bury it.
_ROUTINE = ("Epoch ", "Saved the checkpoint ", "Converged at ", "Stopped at ", "Updated: ")
# Logged as a warning only so that Python shows it by default.
_NOTICE = "Compiling "


def in_shell_terms(said: object) -> str:
    """The text of an error, a warning or a message, with flags for the arguments it mentions."""
    if isinstance(said, Exception) and len(said.args) == 1 and isinstance(said.args[0], Message):
        said = said.args[0]
    if isinstance(said, Message):
        return "".join(map(in_shell_terms, said.parts))
    if not (isinstance(said, Argument) and said.name in flags.KEYWORDS):
        return str(said)
    flag, value = flags.spelled(said.name), said.value
    if value is False:
        return f"--no-{flag[2:]}"
    if value is True or value is None or value is ...:
        return flag
    text = str(value)
    return f"{flag} {text if text[:1].isalnum() and shlex.quote(text) == text else repr(text)}"


def of_interruption(options: argparse.Namespace) -> str:
    """What the command says after Ctrl-C."""
    if not (checkpoint := getattr(options, "checkpoint", None)):
        return "interrupted"
    without = " without --no-resume" if options.resume is False else ""
    return (
        f"interrupted. The checkpoint is in {without_credentials(checkpoint)}: "
        f"the same command{without} resumes from there."
    )


def printable(text: str) -> str:
    """`text` with its control characters escaped: a terminal would obey those of a file's name."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class _StandardError(logging.Handler):
    """Prints log records and warnings, each text once."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = in_shell_terms(record.getMessage() if record.args else record.msg)
        if record.levelno >= logging.WARNING and not text.startswith(_NOTICE):
            self.warn(text)
        elif not text.startswith(_ROUTINE):
            self._once(text)

    def warn(self, message: object, *where: object) -> None:
        self._once(f"{self._command}: warning: {without_credentials(in_shell_terms(message))}")

    def _once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


@contextmanager
def shown(command: str) -> Iterator[None]:
    """Show the library's log and all warnings as plain lines, each once."""
    logger, log = logging.getLogger("kmeans"), _StandardError(command)
    level = logger.level
    logger.addHandler(log)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = log.warn  # type: ignore[assignment]
            yield
    finally:
        logger.removeHandler(log)
        logger.setLevel(level)
