import errno

import numpy as np
import pytest
import ray

from midface.errors import JobError
from midface.execution.ray.runtime import start_private_ray


def test_object_store_is_small_and_passes_a_larger_object(shared_ray):
    capacity_bytes = int(ray.cluster_resources()["object_store_memory"])
    assert capacity_bytes <= 2**28
    weights = np.ones(capacity_bytes + 2**20, np.uint8)
    assert np.count_nonzero(ray.get(ray.put(weights))) == len(weights)


@pytest.mark.ray
def test_low_address_space_limit_is_reported_before_ray_starts(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (2**30, 2**30))
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    with pytest.raises(JobError, match=r"`ulimit -v`\) is 1,048,576 KiB"), start_private_ray():
        pass


@pytest.mark.ray
def test_failed_start_is_a_job_error(monkeypatch):
    def fail_to_start(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ray, "init", fail_to_start)
    with pytest.raises(JobError, match=r"Cannot start Ray: .*No space"), start_private_ray():
        pass
