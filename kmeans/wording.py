"""The pieces of errors, warnings and log lines that every layer shares.

Python's callers know an argument as ``missing="skip"``, and the command's users as
``--missing skip``. So a message that names one is made by `mention`, which keeps it as data.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import re
import string
import traceback
import warnings
from typing import LiteralString, NamedTuple

# A URL's user and password, and its query. Azure has the container in the user's place.
_CREDENTIALS = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)[^/\s]*@|\?[\w-]+=[^\s'\"]*")


class Argument(NamedTuple):
    """A keyword of the API, as a message names it."""

    name: str
    value: object = None  # None to give the name alone, or `...` to leave the value open
    of_read: bool = False  # show the call to `read`, for those who called something else

    def __str__(self) -> str:
        value = "..." if self.value is ... else str(self.value)
        if isinstance(self.value, str):
            value = repr(value) if '"' in value else f'"{repr(value)[1:-1]}"'
        if self.of_read:
            return f"kmeans.read(..., {self.name}={value})"
        return self.name if self.value is None else f"{self.name}={value}"


class Message(str):
    """Text in Python's terms that remembers its `parts`. `+` keeps them; an f-string does not."""

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: str | Argument) -> Message:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)


def mention(template: LiteralString, *values: object) -> Message:
    """Like `str.format`, but a field with a name is an argument. Users' text goes in `values`.

    ``{}`` and ``{!r}`` are the next value. ``{keep}`` is that argument, ``{keep='all'}`` and
    ``{keep=...}`` show it with a literal, and ``{keep=}`` with the next value. A final ``:read``
    puts it in a call to `kmeans.read`.
    """
    parts: list[str | Argument] = []
    given = iter(values)
    for text, field, spec, conversion in string.Formatter().parse(template):
        parts.append(text)
        if field:
            name, equals, literal = field.partition("=")
            value = ast.literal_eval(literal) if literal else next(given) if equals else None
            parts.append(Argument(name, value, spec == "read"))
        elif field is not None:
            parts.append(repr(next(given)) if conversion else str(next(given)))
    return Message(*parts)


def must_be(name: str, expected: str, given: object) -> Message:
    return Message(Argument(name), f" must be {expected}, not {given!r}.")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def without_credentials(text: str) -> str:
    """`text` without the secrets of its URLs, which other libraries' errors quote too."""
    return _CREDENTIALS.sub("", text) if "://" in text else text


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep below it the cause was found."""
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    within = itertools.takewhile(lambda name: name.startswith(("kmeans.", "sklearn.")), modules)
    warnings.warn(message, category, stacklevel=len(list(within)) + 1)
