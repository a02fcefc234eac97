"""A short, seeded run of the soak: one job of each kind, under random events."""

import pytest

from benchmarks.soak import Jobs, soak
from kmeans.engine.schedulers import roster


@pytest.mark.cluster
@pytest.mark.slow
def test_each_kind_of_job_keeps_its_bits(monkeypatch):
    monkeypatch.setattr(roster, "PAUSE_SECONDS", 1)
    monkeypatch.setattr("benchmarks.soak.HALTS", (0.5, 2))
    failures, events = soak(len(Jobs.NAMES), seed=1)
    assert failures == []
    assert events.total() > 0
