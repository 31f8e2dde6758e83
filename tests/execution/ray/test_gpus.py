"""Scheduling on logical GPUs, which needs no CUDA."""

import shutil
from unittest.mock import Mock

import pytest
import ray

from midface import JobError
from midface.config.job import ResourceSettings
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.execution.ray.pool_config import UNUSABLE_GPU_NOTE
from midface.execution.ray.runtime import start_private_ray
from tests.support.logical_gpus import enable_logical_gpus
from tests.support.workspace import Workspace

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module", autouse=True)
def gpu_marker(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        marker = enable_logical_gpus(patch, tmp_path_factory.mktemp("marker"))
        with start_private_ray(cpus=2, gpus=2):
            yield marker


@pytest.fixture
def unusable_gpus(gpu_marker):
    gpu_marker.unlink()
    yield
    gpu_marker.touch()


@pytest.fixture(scope="module")
def stage_results(gpu_marker, drawings, tmp_path_factory):
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("gpus") / "work"))
    workspace.edit_job("layers =", 'precision = "float32"\nlayers =')  # A CPU emulates float16.
    return {log.title: log.results for log in workspace.run_job().stage_logs}


def list_gpu_ids(results):
    """Return the GPUs that each of a stage's processes saw."""
    return sorted(
        {result.context.process_id: result.context.gpu_ids for result in results}.values()
    )


def test_each_actor_has_its_own_gpu(stage_results):
    results = stage_results["Align and extract net"]
    assert list_gpu_ids(results) == [("0",), ("1",)]
    assert {result.context.device for result in results} == {"cpu:0"}


def test_each_trial_has_its_own_gpu(stage_results):
    gpu_ids = list_gpu_ids(stage_results["Fit"])
    assert len(set(gpu_ids)) == len(gpu_ids) > 0
    assert all(len(process_gpus) == 1 for process_gpus in gpu_ids)


def test_tagging_from_features_takes_no_gpu(stage_results):
    assert set(list_gpu_ids(stage_results["Tag"])) == {()}


def test_gpus_without_cuda_give_a_full_pool_of_cpus_and_a_note(unusable_gpus):
    reporter = ProgressReporter()
    reporter.print_note = Mock()
    with Cluster(ResourceSettings()) as cluster:
        cluster.start(reporter)
        pool = cluster.wait_for_pool(100, use_gpu=True, decodes_images=True)
    assert (pool.initial_size, pool.cpus_per_worker, pool.gpus_per_worker) == (2, 1, 0)
    reporter.print_note.assert_called_once_with(UNUSABLE_GPU_NOTE)


def test_gpu_worker_reserves_no_cpus_if_another_program_holds_them(monkeypatch):
    monkeypatch.setattr("midface.execution.ray.cluster._CPU_RELEASE_SECONDS", 1)
    group = ray.util.placement_group([{"CPU": 2}])
    assert group.wait(60)
    with Cluster(ResourceSettings(gpus=1)) as cluster:
        cluster.callback(ray.util.remove_placement_group, group)
        pool = cluster.wait_for_pool(100, use_gpu=True)
    assert (pool.cpus_per_worker, pool.gpus_per_worker) == (0, 1)


def test_job_that_requires_gpus_never_falls_back_to_the_cpu(workspace, unusable_gpus):
    workspace.edit_job("[fit]", "[resources]\ngpus = 1\ngpus_per_actor = 0.5\n[fit]")
    with pytest.raises(JobError, match="cannot use CUDA"):
        workspace.run_job("extract")
