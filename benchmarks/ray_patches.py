"""The seconds that each speed patch in `execution/ray/internals.py` saves.

    python benchmarks/ray_patches.py

Each run is a new process that starts a private Ray, maps two pools of trivial tasks, as align and
extract do, and shuts Ray down. Runs with every patch alternate with runs that lack one.
"""

import argparse
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import median

import machine

from midface.config.job import ResourceSettings
from midface.execution.executor import ResourceRequest, TaskResult
from midface.execution.factory import ExecutorKind, create_executor
from midface.execution.progress import ProgressReporter
from midface.execution.ray import internals
from midface.execution.ray.cluster import Cluster

PATCHES = ("skip_monitor_processes", "skip_data_helper_actors")
NO_PATCH = "none"


@dataclass(frozen=True)
class EmptyTask:
    shard: int

    def describe(self) -> dict[str, str | int]:
        return {"shard": self.shard}


def time_pools(disabled_patch: str) -> float:
    """Return the seconds from Ray's start to its shutdown, without `disabled_patch`."""
    if disabled_patch != NO_PATCH:
        setattr(internals, disabled_patch, nullcontext)
    import ray.data  # noqa: F401  Its import is not timed.

    tasks = [EmptyTask(shard) for shard in range(4)]
    start_time = time.perf_counter()
    with Cluster(ResourceSettings()) as cluster:
        for name in ("First", "Second"):
            executor = create_executor(ExecutorKind.RAY_DATA, name, cluster, ProgressReporter())
            results = executor.map(lambda _: lambda _: TaskResult(None), tasks, ResourceRequest())
            assert len(list(results)) == len(tasks)
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--disable", choices=[NO_PATCH, *PATCHES], help="time one run")
    arguments = parser.parse_args()
    if arguments.disable:
        print(time_pools(arguments.disable))
        return
    print(machine.describe_machine())
    durations = {patch: [] for patch in (NO_PATCH, *PATCHES)}
    for _ in range(arguments.rounds):
        for patch, seconds in durations.items():
            command = [sys.executable, __file__, "--disable", patch]
            seconds.append(float(subprocess.check_output(command)))
    baseline = median(durations[NO_PATCH])
    print(f"With every patch: {baseline:.2f} s")
    for patch in PATCHES:
        print(f"{patch} saves {median(durations[patch]) - baseline:.2f} s")


if __name__ == "__main__":
    main()
