"""The options of `read`, and the errors for those that do not fit the source."""

from __future__ import annotations

import codecs
import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Literal

from kmeans.reading.validation import whole_number
from kmeans.schema import Schema
from kmeans.wording import Argument, Message, mention, must_be

TEXT_OPTIONS = ("delimiter", "decimal", "header", "skip_rows", "na_values", "encoding")
FILE_OPTIONS = ("format", "storage_options", *TEXT_OPTIONS)


@dataclass(frozen=True)
class ReadOptions:
    """`read`'s keywords, checked, and what a fit or a model adds. None means "not given"."""

    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    keep: tuple[str, ...] | Literal["all"] | None = None
    categorical: tuple[str, ...] | Literal["all"] | None = None
    feature_names: tuple[str, ...] | None = None
    variable: str | None = None
    feature_dim: str | int | None = None
    nodata: float | None = None
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    na_values: tuple[str, ...] | None = None
    encoding: str | None = None
    storage_options: Mapping[str, Any] | None = None
    sample_weight: str | None = None
    by: tuple[str, ...] | None = None  # the columns of the groups' keys
    schema: Schema | None = None

    def updated(self, options: Mapping[str, Any]) -> ReadOptions:
        given = {key: _checked(key, value) for key, value in options.items() if value is not None}
        return replace(self, **given)

    def without(self, *options: str) -> ReadOptions:
        cleared: dict[str, Any] = dict.fromkeys(options)
        return replace(self, **cleared)

    def allow_only(self, options: Sequence[str], source: str) -> None:
        given = [name for name, value in vars(self).items() if value is not None]
        self.refuse([name for name in given if name not in (*options, "schema")], source)

    def refuse(self, options: Iterable[str], source: str) -> None:
        """Raise if any of `options` was given, as it would have no effect on `source`."""
        for option in options:
            if (value := getattr(self, option)) is None:
                continue
            if kind := {"sample_weight": "weights", "by": "keys"}.get(option):
                fault = f" names a column, but {source} is not a table. Give an array of {kind}."
                name = value[0] if option == "by" else value
                raise ValueError(Message(Argument(option, name), fault))
            fault = f" does not apply to {source}. Leave it out."
            raise ValueError(Message(Argument(option), fault))


def listing(names: Iterable[object], most: int = 20) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_names(
    wanted: Iterable[str], present: Sequence[str], source: str, asker: str, noun: str = "column"
) -> None:
    """Refuse names that are not `present`. `asker` is the keyword that wants them, or a phrase."""
    known, wanted = set(present), list(wanted)
    if missing := [name for name in wanted if name not in known]:
        close = get_close_matches(missing[0], known.difference(wanted), n=1)
        guess = f"Is it {close[0]!r}? " if close else ""
        raise ValueError(
            f"{source} has no {noun} {listing(missing)}, which "
            + Message(Argument(asker), f" asks for. {guess}It has {listing(present)}.")
        )


def _checked(option: str, value: Any) -> Any:
    if option in ("keep", "categorical") and isinstance(value, str) and value == "all":
        return value
    if option in ("columns", "exclude", "keep", "categorical", "na_values"):
        several = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(dict.fromkeys(map(str, value if several else [value])))
    if option == "feature_names":
        if isinstance(value, str | Mapping | Set) or not isinstance(value, Iterable):
            raise TypeError(
                mention("{feature_names} must be a list of names, in the features' order.")
            )
        return tuple(map(str, value))
    if option == "nodata":
        if not isinstance(value, numbers.Real):
            raise TypeError(must_be(option, "a number", value))
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if option == "skip_rows":
        return whole_number(option, value, 0)
    if option == "header" and not isinstance(value, bool):
        remedy = mention(" Use {skip_rows} for the lines above it.")
        raise TypeError(must_be(option, "True or False", value) + remedy)
    if option == "decimal" and value not in (".", ","):
        raise ValueError(must_be(option, '"." or ","', value))
    if option == "encoding":
        try:
            codecs.lookup(value or "utf-8")
        except LookupError as error:
            unknown = mention("{encoding=} is not known. ", value)
            raise ValueError(unknown + "Give a name such as 'cp1252' or 'utf-16'.") from error
    if option == "delimiter":
        value = "\t" if value == r"\t" else value  # as a shell passes it
        if not (isinstance(value, str) and len(value.encode()) == 1 and value not in '"\r\n'):
            expected = 'one ASCII character, or " " for any run of spaces and tabs'
            raise ValueError(must_be(option, expected, value))
    return value
