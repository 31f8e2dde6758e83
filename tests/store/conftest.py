import pytest

from midface.io.locations import Location
from midface.store.writer import StoreWriter


@pytest.fixture
def store(tmp_path):
    return Location(str(tmp_path))


@pytest.fixture
def writer(store):
    return StoreWriter.claim_store(store)
