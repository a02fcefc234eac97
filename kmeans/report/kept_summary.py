"""Which kept columns tell most about the clusters, and what they say of each."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from kmeans.charts.axes import date, percent, shortened
from kmeans.reading.tables.kinds import Kind
from kmeans.report.row_sample import RowSample, RowSampler

SHOWN_KEPT = 6  # in the table of a cluster's nearest rows
N_CATEGORIES, N_PERIODS, N_LEVELS = 3, 2, 3  # on a cluster's line
_LONGEST_LEVELS = 40  # characters on average; longer ones are texts, however they repeat
_CODE = re.compile(r"\S*(://|\d)\S*")  # such as an address or an id


@dataclass(frozen=True)
class Category:
    """A kept column whose cells repeat."""

    column: int  # among those tallied
    levels: list[str]
    counts: np.ndarray  # as in `KeptTally`

    def shares(self, rank: int) -> np.ndarray:
        return np.asarray(self.counts[:, rank] / max(self.counts[:, rank].sum(), 1))

    @property
    def overall(self) -> np.ndarray:
        return np.asarray(self.counts.sum(axis=1) / self.counts.sum())

    def association(self) -> float:
        """Goodman and Kruskal's tau: the share of wrong guesses that knowing the cluster saves."""
        squares = np.square(self.counts, dtype=float).sum(axis=0)
        informed = (squares / np.maximum(self.counts.sum(axis=0), 1)).sum() / self.counts.sum()
        blind = np.square(self.overall).sum()
        return float((informed - blind) / (1 - blind))

    def commonest(self, rank: int) -> str:
        """The commonest level, and the next ones if they have a tenth of the rows."""
        shares = self.shares(rank)
        first, *others = np.argsort(-shares, kind="stable")[:N_LEVELS].tolist()
        shown = [first, *(level for level in others if shares[level] >= 0.1)]
        return ", ".join(f"{shortened(self.levels[i], 32)} {percent(shares[i])}" for i in shown)


@dataclass(frozen=True)
class Period:
    """A kept column of dates."""

    column: int
    days: np.ndarray  # as in `KeptTally`

    def span(self, rank: int) -> str:
        return " to ".join(dict.fromkeys(map(date, self.days[:, rank])))


class KeptSummary:
    """The kept columns by their part in the report. Each is a place among those tallied."""

    def __init__(self, sampler: RowSampler, sample: RowSample) -> None:
        categories, periods, constant = [], [], set()
        for column, tally in enumerate(sample.kept):
            if tally.days is not None and not np.isnan(tally.days).all():
                periods.append(Period(column, tally.days))
            elif tally.levels is not None:
                found = Category(column, tally.levels.index.tolist(), tally.levels.to_numpy())
                if len(found.levels) == 1:
                    constant.add(column)
                elif _repeats(found):
                    categories.append(found)
        categories.sort(key=Category.association, reverse=True)
        self.categories, self.periods = categories[:N_CATEGORIES], periods[:N_PERIODS]

        kept = sampler.kept
        others = {category.column for category in categories} | constant
        free = [i for i, it in enumerate(kept) if i not in others and not it.is_feature]
        ids = [i for i in free if kept[i].kind is Kind.IDS]
        rows = [row for rows in sample.nearest.values() for row in rows]
        letters = {
            i: sum(_letters(row.kept[i]) for row in rows) for i in free if kept[i].kind is Kind.TEXT
        }
        texts = sorted(filter(letters.get, letters), key=letters.__getitem__, reverse=True)
        self.text = texts[0] if texts else None

        described = [it.column for it in self.categories[:2]] + [it.column for it in periods[:1]]
        rest = sorted(range(len(kept)), key=lambda i: (i in constant, kept[i].is_feature))
        order = list(dict.fromkeys([*texts[:1], *ids[:1], *described, *texts, *rest]))
        self.shown = sorted(order[:SHOWN_KEPT])
        self.omitted = [*(kept[i].name for i in sorted(order[SHOWN_KEPT:])), *sampler.untallied]


def _repeats(category: Category) -> bool:
    levels = category.levels
    is_short = sum(map(len, levels)) <= _LONGEST_LEVELS * len(levels)
    return is_short and 0 < 3 * len(levels) <= category.counts.sum()


def _letters(text: str) -> int:
    return sum(map(str.isalpha, _CODE.sub("", text) if text.isascii() else text))
