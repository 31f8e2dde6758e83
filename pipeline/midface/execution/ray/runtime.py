"""Start a private local Ray or attach to a cluster, and keep Ray's output off the terminal."""

import logging
import os
import resource
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from midface.errors import JobError
from midface.execution import interrupts
from midface.execution.ray import internals

_logger = logging.getLogger(__name__)

# Ray reads these variables when it is imported or started.
_QUIET_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
    "RAY_AIR_NEW_OUTPUT": "0",  # Tune's newer reporter prints even at verbose=0.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
_PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this binds Ray to loopback.
    "RAY_enable_metrics_collection": "0",
    "no_grpc_proxy": "127.0.0.1,localhost",  # Otherwise Ray's calls go through the user's proxy.
}
# Every Ray process maps the entire object store, by default 30% of the memory. Only tasks, results
# and networks pass through it, and Ray keeps an object that does not fit in a temporary file.
_OBJECT_STORE_BYTES = 256 * 2**20
# What the driver maps once Ray runs: the object store, libraries and about 30 thread stacks.
_RAY_ADDRESS_SPACE_BYTES = 2**30
# By default, glibc reserves 64 MiB for each of up to eight arenas per core, in every process.
_ADDRESS_SPACE_ENVIRONMENT = {"MALLOC_ARENA_MAX": "2"}


@contextmanager
def start_private_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Run a local Ray that listens only on loopback and contacts no other host.

    Args:
        cpus: Its CPU count. The default respects a container's quota and the process's affinity.
        gpus: Its GPU count. By default Ray detects it.

    Raises:
        JobError: Ray cannot start.
    """
    with restrict_to_loopback():
        import joblib
        import ray

        if limit_bytes := _get_address_space_limit():
            _check_address_space(limit_bytes)
        with (
            _translate_start_errors(),
            _set_environment(_ADDRESS_SPACE_ENVIRONMENT if limit_bytes else {}),
            # An interrupted `ray.init` leaves a driver that hangs and then crashes on exit.
            interrupts.defer_signals(),
            _isolate_ray_init(),
            internals.disable_metadata_lookup(),
            internals.skip_monitor_processes(),
        ):
            ray.init(
                "local",
                num_cpus=cpus or joblib.cpu_count(),
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
        yield


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Bind the Ray nodes that start in the block to loopback, under a new token, and end them."""
    earlier_children = _list_child_processes()
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # Otherwise Ray writes one to the home.
    with _set_environment(_QUIET_ENVIRONMENT | _PRIVATE_ENVIRONMENT | token), ExitStack() as stack:
        import ray

        stack.enter_context(internals.disable_external_addresses())
        internals.reload_auth_token()
        stack.callback(internals.reload_auth_token)
        try:
            yield
        finally:
            # `ray.shutdown` does not wait for workers, which then lose their parent.
            new_children = _list_child_processes() - earlier_children
            stack.callback(_kill_processes, list(filter(_is_ray_process, new_children)))
            ray.shutdown(wait_for_processes=True)


@contextmanager
def attach_to_ray(address: str) -> Iterator[None]:
    """Connect to the cluster at `address` for the block. Raise JobError if that fails."""
    with _set_environment(_QUIET_ENVIRONMENT):
        import ray

        try:
            with _isolate_ray_init():
                ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
        except Exception as error:
            raise JobError(f"Cannot attach to Ray at {address}: {error}") from error
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def suppress_ray_logging() -> Iterator[None]:
    """Hide the log and progress bars of Ray's libraries. Their errors arrive as exceptions.

    If midface logs at DEBUG level, Ray's warnings are shown.
    """
    import ray.data
    from ray.util.annotations import RayDeprecationWarning

    level = logging.WARNING if _logger.isEnabledFor(logging.DEBUG) else logging.CRITICAL
    with _set_environment(_QUIET_ENVIRONMENT), warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module=r"ray\.")
        warnings.filterwarnings("ignore", category=RayDeprecationWarning)
        for ray_logger in map(logging.getLogger, ("ray", "ray.data", "ray.tune", "ray.train")):
            stack.callback(ray_logger.setLevel, ray_logger.level)
            ray_logger.setLevel(level)
        context = ray.data.DataContext.get_current()
        stack.callback(setattr, context, "enable_progress_bars", context.enable_progress_bars)
        context.enable_progress_bars = False
        yield


@contextmanager
def unset_environment(*names: str) -> Iterator[None]:
    """Remove the environment variables `names` for the block."""
    originals = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(originals)


@contextmanager
def _set_environment(variables: dict[str, str]) -> Iterator[None]:
    """Write only the values that differ. Any write can crash a Ray thread that is reading."""
    changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    with unset_environment(*changed):
        os.environ.update(changed)
        try:
            yield
        finally:
            for name in changed:
                os.environ.pop(name, None)


@contextmanager
def _isolate_ray_init() -> Iterator[None]:
    """Keep `ray.init` from writing to standard error, taking over SIGTERM and uploading files."""
    sys.stderr.flush()
    stderr_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        with internals.disable_uv_run_hook(), internals.disable_sigterm_handler():
            yield
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)


def _get_address_space_limit() -> int | None:
    limit_bytes = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit_bytes == resource.RLIM_INFINITY else limit_bytes


def _check_address_space(limit_bytes: int) -> None:
    """Raise JobError if RLIMIT_AS is too low, since Ray would end this process with no message."""
    required_bytes = psutil.Process().memory_info().vms + _RAY_ADDRESS_SPACE_BYTES
    if limit_bytes < required_bytes:
        raise JobError(
            f"The virtual memory limit (`ulimit -v`) is {limit_bytes // 1024:,} KiB, and with Ray "
            f"this process needs at least {required_bytes // 1024:,} KiB. Raise the limit."
        )


@contextmanager
def _translate_start_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises a plain Exception if one of its processes fails.
        raise JobError(
            f"Cannot start Ray: {str(error).rstrip('.')}. Check the free space in its temporary "
            "directory (RAY_TMPDIR or TMPDIR), and the limits that `ulimit -a` shows."
        ) from error


def _list_child_processes() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _kill_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _is_ray_process(process: psutil.Process) -> bool:
    try:
        command = process.cmdline()
    except psutil.Error:
        return False
    return any(word.startswith("ray::") or f"{os.sep}ray{os.sep}" in word for word in command)
