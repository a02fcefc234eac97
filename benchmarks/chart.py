"""The README's chart, drawn from a run's own figures."""

import matplotlib.pyplot as plt
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

MARKERS = "svD^PX*h"


def draw(results, ours, file):
    """`results` has each workload's contenders, with their seconds and two errors."""
    figure, panels = plt.subplots(1, len(results), figsize=(11, 3.8), layout="constrained")
    peers = list(
        dict.fromkeys(name for own in results.values() for name in own if name not in ours)
    )
    legend = {}
    for (title, own), panel in zip(results.items(), panels, strict=True):
        seconds, _, errors = zip(*map(own.get, ours), strict=True)
        (legend["dask-kmeans, effort 0 to 4"],) = panel.plot(seconds, errors, ".-", c="#d9541e")
        (legend["dask-kmeans, default"],) = panel.plot(
            *own["effort=1"][::2], "o", c="#d9541e", ms=9
        )
        for index, name in enumerate(peers):
            if name in own:
                style = {"c": plt.cm.winter(index / len(peers)), "mec": "#333", "mew": 0.5, "ms": 7}
                (legend[name],) = panel.plot(*own[name][::2], MARKERS[index], **style)
        panel.set(title=title, xscale="log", xlabel="seconds")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("held-out error, above e-means's")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(file, dpi=110)
