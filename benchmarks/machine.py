"""Describe the machine that a benchmark runs on, and measure time and memory."""

import os
import platform
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

MIDFACE = [sys.executable, "-m", "midface"]
JOBS = Path(__file__).absolute().parent.parent / "jobs"
REPORTED_CPU_FLAGS = {"avx2", "avx512f", "avx512_bf16", "amx_bf16"}
MEMORY_POLL_SECONDS = 0.3


def count_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0))


def describe_machine() -> str:
    """Return the CPU's model name, core count and vector extensions."""
    cpu_info = {}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        cpu_info[key.strip()] = value.strip()
    flags = REPORTED_CPU_FLAGS & set(cpu_info.get("flags", "").split())
    model_name = cpu_info.get("model name", platform.machine())
    return f"{model_name}, {count_cores()} cores, {' '.join(sorted(flags))}"


def time_command(*command: object, **environment: str) -> float:
    """Run `command` with the extra variables in `environment`, and return its seconds."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [*map(str, command)], capture_output=True, env=os.environ | environment
    )
    assert process.returncode == 0, process.stderr.decode()
    return time.perf_counter() - start_time


@contextmanager
def track_peak_memory() -> Generator[dict[int, int]]:
    """Yield the peak resident bytes of this process and its descendants, by process id."""
    import psutil

    peak_bytes = {}
    stop_event = threading.Event()

    def poll_processes() -> None:
        is_last_poll = False
        while not is_last_poll:
            is_last_poll = stop_event.wait(MEMORY_POLL_SECONDS)
            for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(OSError, IndexError):  # The process has exited.
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak_bytes[process.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])

    thread = threading.Thread(target=poll_processes)
    thread.start()
    try:
        yield peak_bytes
    finally:
        stop_event.set()
        thread.join()
