"""Whole warm calls beside the peers: the same start, cores and epochs, and a process each."""

from functools import partial

from benchmarks.contenders import IN_PROCESS, ON_WORKERS, OURS, PREDICTORS
from benchmarks.measuring import (
    geometric_mean,
    in_turns,
    isolated,
    persisted,
    sse,
    table,
    timed,
    workers,
)
from benchmarks.workloads import WORKLOADS, Generated, start_for

SHAPES = {
    f"{shape.n:,} × {shape.d} {shape.dtype}, k={shape.k}": shape
    for shape in (
        *(
            Generated(n, d, k)
            for n, d in ((400_000, 2), (200_000, 12), (100_000, 75), (30_000, 384))
            for k in (5, 37, 700)
        ),
        Generated(100_000, 75, 37, "float64"),
        Generated(100_000, 75, 37, "uint8"),
    )
}


def _warm_up_rows(start):
    return max(4 * len(start), 2000)


def _fitting(name, workload):
    contender, points = IN_PROCESS[name], workload.load()
    start = start_for(points, workload.k)
    contender(points[: _warm_up_rows(start)], start)
    return partial(contender, points, start)


def _seconds(results):
    return {name: [seconds for seconds, _ in runs] for name, runs in results.items()}


def _comparison(title, workloads, times):
    """`times` has each contender's seconds for each workload. Return our leads."""
    leads = [
        min(seconds[i] for name, seconds in times.items() if name != OURS) / times[OURS][i]
        for i in range(len(workloads))
    ]
    rows = zip(workloads, *times.values(), (f"{lead:.1f}×" for lead in leads), strict=True)
    table(title, ["", *times, "lead over the fastest"], rows)
    print(f"\nGeometric mean of the leads: {geometric_mean(leads):.1f}×")


def _compare_fits(title, workloads):
    results = in_turns(_fitting, IN_PROCESS, workloads.values())
    _comparison(f"{title}: seconds for 20 epochs", workloads, _seconds(results))
    return results


def fit(options):
    """20 epochs on the five workloads, beside the in-process peers."""
    results = _compare_fits("Real data", WORKLOADS)

    def relative_errors():
        for index, (name, workload) in enumerate(WORKLOADS.items()):
            points = workload.load()
            ours, *others = (sse(points, runs[index][1]) for runs in results.values())
            yield name, f"{ours:.6g}", *(f"{other / ours - 1:+.2%}" for other in others)

    table(
        "SSE after those epochs: ours, and the peers' beside it", ["", *results], relative_errors()
    )


def shapes(options):
    """The same on generated data of other widths, k and dtypes."""
    _compare_fits("Other shapes", SHAPES)


def _predicting(name, workload):
    points = workload.load()
    predictor = PREDICTORS[name](start_for(points, workload.k))
    predictor(points[:2000])
    return partial(predictor, points)


def predict(options):
    """Labelling all the rows."""
    times = _seconds(in_turns(_predicting, PREDICTORS, WORKLOADS.values()))
    _comparison("predict: seconds", WORKLOADS, times)


def _fits_on_workers(name):
    contender, times = ON_WORKERS[name], []
    with workers(2) as client:
        for workload in WORKLOADS.values():
            points = workload.load()
            start = start_for(points, workload.k)
            contender(persisted(client, points[: _warm_up_rows(start)], 2), start)
            chunks = persisted(client, points, 2)
            times.append(timed(lambda: contender(chunks, start))[0])
    return times


def cluster(options):
    """20 epochs on two worker processes, beside dask-ml."""
    times = {name: isolated(_fits_on_workers, name) for name in ON_WORKERS}
    _comparison("Two worker processes: seconds for 20 epochs", WORKLOADS, times)
