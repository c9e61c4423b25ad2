import pytest

from tests.support.lab import Bench


@pytest.fixture
def bench(monkeypatch):
    """Routers, trainings and peers that are all closed when the test ends."""
    monkeypatch.delenv("SOJOURN_KEYS", raising=False)
    monkeypatch.setattr("sojourn.store.writer.COMMIT_SECONDS", 0.05)
    monkeypatch.setattr("sojourn.lab.responder.STATUS_SECONDS", 0.05)
    with Bench() as bench:
        yield bench
