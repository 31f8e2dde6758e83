import pytest

from midface.io import retries


@pytest.fixture(autouse=True)
def disable_retry_waits(monkeypatch):
    monkeypatch.setattr(retries, "BASE_WAIT_SECONDS", 0)
