"""Shorten columns' names, and keep the words that tell them apart."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

# With the mark that follows it. A name's last match is empty, and stands for its end.
_WORD = re.compile(r"[A-Z]{0,12}[^\W_A-Z]{0,16}[\W_]?")


def short_names(names: Sequence[str], most: int = 48) -> list[str]:
    """`names` in `most` characters each, or in as many more as it takes to tell them apart."""
    split = [_WORD.findall(name) for name in names]
    tree: dict[str, Any] = {}
    for words in split:
        _forks(tree, words)
    short = [_abridged(words, _forks(tree, words), most) for words in split]
    uses = Counter(short)
    return [name if uses[text] > 1 else text for name, text in zip(names, short, strict=True)]


def _forks(tree: dict[str, Any], words: list[str]) -> set[int]:
    """Add `words` to `tree`, and find the places at which they part from its other names."""
    places = set()
    for place, word in enumerate(words):
        branch = tree.setdefault(word, {})
        if len(tree) > 1:
            places.add(place)
        tree = branch
    return places


def _abridged(words: list[str], forks: set[int], most: int) -> str:
    """The words at `forks`, with the first, the last, and as many from the start as fit."""

    def spelled(kept: set[int]) -> str:
        runs = itertools.groupby(range(len(words) - 1), kept.__contains__)
        texts = (("".join(words[i] for i in run), is_kept) for is_kept, run in runs)
        return "".join(text if is_kept or len(text) == 1 else "…" for text, is_kept in texts)

    if len(whole := "".join(words)) <= most:
        return whole
    kept = forks | {0}
    for place in len(words) - 2, *range(len(words)):
        if len(spelled(kept | {place})) <= most:
            kept.add(place)
        elif place < len(words) - 2:
            break
    return spelled(kept)
