"""The list of clusters: a line that describes each, and a table of its nearest rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kmeans.charts.axes import date, number, shortened
from kmeans.report.bands import LONGEST_TEXT, PAPER, bands
from kmeans.report.cluster_summary import ClusterSummary
from kmeans.report.row_sample import Neighbour

N_TRAITS = 3
_LEAST_CONTRAST = 0.05

# In characters: where a heading wraps, the longest id that does not, and the texts on a line.
_HEADING, _LONGEST_ID, _LINE = 12, 64, 140


@dataclass(frozen=True)
class Trait:
    """Something that a cluster's line says of a column."""

    name: str
    value: str
    style: str = ""
    title: str = ""


@dataclass(frozen=True)
class Column:
    """A column of the table of a cluster's nearest rows."""

    name: str
    cells: list[str]
    is_text: bool = False
    titles: Sequence[str] = ()

    @property
    def wraps(self) -> bool:
        """Sentences do. Ids, dates and names stay whole."""
        return any(len(it) > (LONGEST_TEXT if " " in it else _LONGEST_ID) for it in self.cells)

    @property
    def width(self) -> int:
        widest = LONGEST_TEXT if self.wraps else max(map(len, self.cells))
        return max(min(len(self.name), _HEADING), widest)


@dataclass(frozen=True)
class ClusterEntry:
    index: int
    text: str
    traits: list[Trait]
    bands: list[list[Column]]


def entries(
    summary: ClusterSummary, places: Mapping[str, Mapping[int, str]], origins: Mapping[int, str]
) -> list[ClusterEntry]:
    """Those of the listed clusters. Columns of `places`, and `origins`, say where each row is."""
    found = []
    for rank, cluster in enumerate(summary.listed):
        rows = summary.sample.nearest.get(cluster, [])
        titles = [origins[row.row] for row in rows]
        heads = [
            Column(name, [place[row.row] for row in rows], True, titles)
            for name, place in places.items()
        ]
        traits = [*_kept_traits(summary, rank), *_feature_traits(summary, cluster)] if rows else []
        tables = _nearest_rows(summary, rows, heads) if rows else []
        found.append(ClusterEntry(cluster, _text(summary, rows), traits, tables))
    return found


def _text(summary: ClusterSummary, rows: list[Neighbour]) -> str:
    """The nearest row's text, and those of the next ones that fit beside it."""
    if summary.kept.text is None or summary.subject not in ("texts", "words"):
        return ""
    texts = list(dict.fromkeys(filter(None, (row.kept[summary.kept.text] for row in rows))))
    while len(texts) > 1 and len(" · ".join(texts)) > _LINE // 2:
        texts.pop()
    return shortened(" · ".join(texts), _LINE)


def _kept_traits(summary: ClusterSummary, rank: int) -> list[Trait]:
    kept, names = summary.kept, summary.kept_names
    return [
        *(Trait(names[each.column], each.commonest(rank)) for each in kept.categories),
        *(Trait(names[each.column], each.span(rank)) for each in kept.periods),
    ]


def _feature_traits(summary: ClusterSummary, cluster: int) -> list[Trait]:
    if summary.subject == "texts":
        return []
    names, centre = summary.names, summary.centre(cluster)
    if summary.subject == "words":
        return [Trait(names[i], number(centre[i], 2), "weight") for i in summary.telling(cluster)]
    contrasts = summary.contrasts(cluster)
    return [
        Trait(
            names[i],
            f"{contrasts[i]:+.1f}σ".replace("-", "−"),
            "above" if contrasts[i] > 0 else "below",
            summary.spelled(centre[i], i),
        )
        for i in summary.telling(cluster, N_TRAITS)
        if abs(contrasts[i]) >= _LEAST_CONTRAST
    ]


def _nearest_rows(
    summary: ClusterSummary, rows: list[Neighbour], heads: list[Column]
) -> list[list[Column]]:
    """Their table in bands, each of which begins with the `heads`."""
    columns = [Column("Distance", [number(row.distance, 3) for row in rows])]
    for i in summary.kept.shown:
        columns.append(Column(summary.kept_names[i], [row.kept[i] for row in rows], is_text=True))
    for i, values in enumerate(zip(*(row.features for row in rows), strict=True)):
        cells = [date(value) if summary.is_date(i) else number(value, 6) for value in values]
        columns.append(Column(summary.names[i], cells))
    room = max(PAPER + 5 - sum(head.width + 2 for head in heads), LONGEST_TEXT)
    return [[*heads, *band] for band in bands(columns, [it.width for it in columns], room)]
