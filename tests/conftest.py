import os
from contextlib import closing

import dask
import pytest
from distributed import Future
from hypothesis import HealthCheck, settings

import kmeans
from tests import clusters, fleets, reference

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("KMEANS_TEST_EXAMPLES", 60)),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.load_profile("seeded")

# Dask's watch on itself costs each idle process some 5% of a core, and many of them stand by.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"
dask.config.refresh()

# Two processes take the files in this order. The long ones come first, so that both end together.
FIRST = (
    "test_cpu_builds",
    "test_cpu_kernels",
    "test_layouts",
    "test_promises",
    "test_steps",
    "test_faults",
    "test_cluster",
    "test_changing_clusters",
    "test_compiler",
    "test_deployment",
    "test_passes",
    "test_sparse",
    "test_checkpoint_stores",
)


def pytest_addoption(parser):
    parser.addoption(
        "--require-programs",
        action="store_true",
        help="fail, rather than skip, a test whose system program is missing",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    is_missing = report.skipped and "missing program:" in str(report.longrepr)
    if is_missing and item.config.getoption("--require-programs"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


def pytest_collection_modifyitems(items):
    for item in items:
        if "client" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
    ranks = {name: rank for rank, name in enumerate(FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(autouse=True)
def _no_rows_are_too_few(request):
    """Tests of clusters and GPUs use few rows, which would otherwise stay in the calling thread."""
    is_elsewhere = request.node.get_closest_marker("cluster") or "gpu" in request.path.parts[-2:]
    # The `monkeypatch` fixture would now outlast all others, and undo a test's patches too late.
    with pytest.MonkeyPatch.context() as patches:
        if is_elsewhere and not request.node.get_closest_marker("direct"):
            patches.setattr("kmeans.engine.placement.layout.SMALL_ROWS", 0)
        yield


@pytest.fixture(scope="session")
def client():
    """Two worker processes, for tests that leave them as they found them."""
    with clusters.local(2, 1) as client:
        yield client


@pytest.fixture(autouse=True)
def _no_futures_of_earlier_tests(request):
    """Dask never frees a future whose error was raised: that error's traceback holds it."""
    if "client" in request.fixturenames:
        client = request.getfixturevalue("client")
        erred = [key for key, state in list(client.futures.items()) if state.status == "error"]
        client.cancel([Future(key, client) for key in erred], force=True)


@pytest.fixture(scope="module")
def _fleet():
    with clusters.local(0, 1) as client, closing(fleets.Fleet(client)) as fleet:
        yield fleet


@pytest.fixture
def fleet(_fleet):
    """Two worker processes, for tests that do them harm."""
    _fleet.kill(_fleet.workers()[2:])
    _fleet.grow_to(2)
    return _fleet


@pytest.fixture(scope="session")
def undisturbed():
    """The bits of `Fleet.fit`."""
    return reference.bits(kmeans.fit(fleets.POINTS, **fleets.SETTINGS))
