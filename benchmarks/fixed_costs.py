"""Break down the time of a small job, and of a rerun of one partition.

    python benchmarks/fixed_costs.py --data DIR

Each command runs in a separate process, on 200 LFW images with the default settings. The result is
the median of three runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import machine

IMAGE_COUNT = 200
ROUND_COUNT = 3
SCOPES: dict[str, dict[str, Any]] = {
    "run": {},
    "extract --shard 0 --force": {"stage": "extract", "shard": [0], "force": True},
    "fit --attribute Smiling --force": {"stage": "fit", "attribute": ["Smiling"], "force": True},
}


def time_phases(job_path: str, command: str, launch_time: float) -> dict[str, float]:
    """Run `command` in this process, which started at `launch_time`. Return seconds by phase."""
    from midface.execution.imports import freeze_new_objects

    with freeze_new_objects():
        from midface import load_job
        from midface.execution.progress import ProgressReporter
        from midface.workflow.run import run_job
        from midface.workflow.scope import Scope

    phase_seconds = defaultdict(float, {"Imports": time.time() - launch_time})
    stage_start_times = []

    class TimingReporter(ProgressReporter):
        @contextmanager
        def show_activity(self, title: str) -> Generator[None]:
            start_time = time.time()
            yield
            phase_seconds[title] += time.time() - start_time

        @contextmanager
        def show_progress(
            self, title: str, total: int, unit: str
        ) -> Generator[Callable[[int], None]]:
            stage_start_times.append(time.time())
            yield lambda _: None

    stage_logs = run_job(load_job(job_path), Scope(**SCOPES[command]), TimingReporter()).stage_logs
    for stage_log, stage_start_time in zip(stage_logs, stage_start_times, strict=True):
        first_task_time = min(result.start_time for result in stage_log.results)
        startup_seconds = max(0, first_task_time - stage_start_time)
        startup_phase = "Starting trials" if stage_log.title == "Fit" else "Starting pools"
        phase_seconds[startup_phase] += startup_seconds
        phase_seconds["Work"] += stage_log.seconds - startup_seconds
    return phase_seconds


def time_subprocess(job_path: Path, command: str) -> dict[str, float]:
    """Return `time_phases` of a new process, with its remaining and total seconds."""
    launch_time = time.time()
    argv = [sys.executable, __file__, "--one", job_path, command, str(launch_time)]
    phase_seconds = json.loads(subprocess.check_output(argv))
    total_seconds = time.time() - launch_time
    other_seconds = total_seconds - sum(phase_seconds.values())
    return phase_seconds | {"Other": other_seconds, "Total": total_seconds}


def main() -> None:
    if sys.argv[1:2] == ["--one"]:
        job_path, command, launch_time = sys.argv[2:]
        print(json.dumps(time_phases(job_path, command, float(launch_time))))
        return
    from interfaces import create_dataset  # Not at the top, where it would count as "Imports".

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    print(machine.describe_machine())
    measurements = {command: [] for command in SCOPES}
    with tempfile.TemporaryDirectory() as directory:
        create_dataset(arguments.data, IMAGE_COUNT, Path(directory))
        datasets = {"lfw": {"images": "images", "labels": "labels.csv"}}
        job_path = Path(directory, "job.json")
        for round_index in range(ROUND_COUNT):
            job_path.write_text(json.dumps({"store": f"store{round_index}", "datasets": datasets}))
            for command, runs in measurements.items():
                runs.append(time_subprocess(job_path, command))
    for command, runs in measurements.items():
        print(command, {phase: round(median(run[phase] for run in runs), 1) for phase in runs[0]})


if __name__ == "__main__":
    main()
