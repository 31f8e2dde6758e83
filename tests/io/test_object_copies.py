from types import SimpleNamespace

import pytest
from fsspec.asyn import get_loop

from midface.io import object_copies


class MockAzure:
    """Like adlfs, it only starts a copy. Each later request gets the next of `statuses`."""

    protocol = "abfs"

    def __init__(self, *statuses):
        self.statuses = list(statuses)
        self.loop = get_loop()
        self.service_client = SimpleNamespace(get_blob_client=lambda *_: self)

    def cp_file(self, source_path, target_path):
        pass

    def split_path(self, path):
        return *path.split("/", 1), None

    async def get_blob_properties(self):
        status = self.statuses.pop(0)
        return SimpleNamespace(copy=SimpleNamespace(status=status, status_description="reason"))


@pytest.fixture(autouse=True)
def disable_poll_waits(monkeypatch):
    monkeypatch.setattr(object_copies, "_AZURE_POLL_SECONDS", 0)


def test_pending_azure_copy_is_awaited():
    filesystem = MockAzure("pending", "pending", "success")
    object_copies.copy_object(filesystem, "bucket/a", "bucket/b")
    assert not filesystem.statuses


@pytest.mark.parametrize("status", ["failed", "aborted"])
def test_unsuccessful_azure_copy_raises(status):
    with pytest.raises(OSError, match=f"{status}: reason"):
        object_copies.copy_object(MockAzure("pending", status), "bucket/a", "bucket/b")
