"""One contract for the three executors, and what each shows to Ray."""

import threading
from contextlib import closing

import pytest
import ray
from ray import tune

from midface.config.job import ResourceSettings
from midface.errors import JobError
from midface.execution.executor import ResourceRequest, TaskResult
from midface.execution.factory import ExecutorKind, create_executor
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from tests.support.processes import wait_until
from tests.support.toy_tasks import SquareTask, create_square_worker


@pytest.fixture(scope="module")
def cluster(shared_ray):
    with Cluster(ResourceSettings()) as cluster:
        yield cluster


def map_tasks(cluster, kind, tasks, create_worker=create_square_worker):
    executor = create_executor(kind, "Square", cluster, ProgressReporter())
    return executor.map(create_worker, tasks, ResourceRequest())


@pytest.mark.parametrize("kind", ExecutorKind)
def test_each_task_gives_one_result_with_its_index(cluster, kind):
    results = map_tasks(cluster, kind, [SquareTask(3), SquareTask(4), SquareTask(5)])
    actual = sorted((result.task_index, result.output) for result in results)
    assert actual == [(0, 9), (1, 16), (2, 25)]


@pytest.mark.parametrize("kind", ExecutorKind)
def test_job_error_reaches_the_caller_and_frees_the_workers(cluster, kind):
    with pytest.raises(JobError, match=r"^-1 is negative$"):
        list(map_tasks(cluster, kind, [SquareTask(-1), SquareTask(2)]))
    wait_until(lambda: ray.available_resources().get("CPU") == 1)


def test_ray_data_rows_describe_the_tasks(cluster, monkeypatch):
    rows, from_items = [], ray.data.from_items

    def record_items(items, **options):
        rows.extend(items)
        return from_items(items, **options)

    monkeypatch.setattr(ray.data, "from_items", record_items)
    list(map_tasks(cluster, ExecutorKind.RAY_DATA, [SquareTask(3)]))
    assert rows == [{"task_index": 0, "dataset": "a/b $(c)", "shard": 3}]


def test_ray_data_creates_a_task_only_when_a_worker_asks_and_reports_a_failure(cluster):
    created_numbers = []

    class DeferredTask(SquareTask):
        def __reduce__(self):
            created_numbers.append(self.number)
            return SquareTask, (1 // (2 - self.number),)

    with pytest.raises(JobError, match="cannot create a task: ZeroDivisionError"):
        list(map_tasks(cluster, ExecutorKind.RAY_DATA, list(map(DeferredTask, range(200)))))
    assert 2 in created_numbers
    assert len(created_numbers) < 100


def test_closing_the_results_stops_the_ray_data_execution(cluster):
    earlier_threads = set(threading.enumerate())
    tasks = [SquareTask(1), SquareTask(2, delay_seconds=300)]
    with closing(map_tasks(cluster, ExecutorKind.RAY_DATA, tasks)) as results:
        assert next(results).output == 1
    new_threads = set(threading.enumerate()) - earlier_threads
    assert not [thread for thread in new_threads if thread.name.startswith("StreamingExecutor")]
    wait_until(lambda: ray.available_resources().get("CPU") == 1)


def test_tune_trials_have_a_readable_config_and_report_their_metric(cluster, monkeypatch):
    trials, fit = [], tune.Tuner.fit

    def record_trials(tuner):
        result_grid = fit(tuner)
        trials.extend((result.config, result.metrics["val_accuracy"]) for result in result_grid)
        return result_grid

    monkeypatch.setattr(tune.Tuner, "fit", record_trials)
    list(map_tasks(cluster, ExecutorKind.RAY_TUNE, [SquareTask(3), SquareTask(4)]))
    assert trials == [
        ({"task_index": 0, "dataset": "a/b $(c)", "shard": 3}, 0.3),
        ({"task_index": 1, "dataset": "a/b $(c)", "shard": 4}, 0.4),
    ]


def test_tune_trial_does_not_receive_the_aws_keys_of_the_driver(cluster, monkeypatch):
    def create_worker(context):
        return lambda task: TaskResult(dict(ray.get_runtime_context().runtime_env["env_vars"]))

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    (result,) = map_tasks(cluster, ExecutorKind.RAY_TUNE, [SquareTask(1)], create_worker)
    assert result.output
    assert "secret" not in result.output.values()
