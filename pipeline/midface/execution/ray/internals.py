"""Every use of Ray's private and developer APIs. Check each one when Ray is upgraded.

A guard does something for which Ray has no public option. A speed patch states the time that it
saves on two cores, which `benchmarks/ray_patches.py` measures.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any, Self

_EXECUTOR_JOIN_SECONDS = 30


def disable_metadata_lookup() -> AbstractContextManager[None]:
    """Guard: start no API server, which would query the clouds' metadata addresses.

    Without a dashboard it does nothing else, and disabling usage statistics does not stop it.
    """
    from ray._private.node import Node

    return _override_attributes(Node, start_api_server=_NullObject())


def disable_external_addresses() -> AbstractContextManager[None]:
    """Guard: bind to loopback, even if Ray was imported before the variable for that was set."""
    from ray._private import ray_constants

    return _override_attributes(ray_constants, ENABLE_RAY_CLUSTER=False)


def reload_auth_token() -> None:
    """Guard: make Ray read RAY_AUTH_TOKEN again, since it caches the first value."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def disable_uv_run_hook() -> AbstractContextManager[None]:
    """Guard: under `uv run`, keep `ray.init` from uploading the current directory."""
    from ray._private import ray_constants

    # Ray reads the variable of this name at import, which the caller may have done already.
    return _override_attributes(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)


def disable_sigterm_handler() -> AbstractContextManager[None]:
    """Guard: keep `ray.init` from replacing the SIGTERM handler with one that calls `sys.exit`."""
    from ray._private import utils

    return _override_attributes(utils, set_sigterm_handler=_NullObject())


def withhold_aws_keys_from_tune() -> AbstractContextManager[None]:
    """Guard: keep the driver's AWS keys out of each trial's runtime_env, which Ray stores."""
    from ray.tune.execution import class_cache

    names = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    return _override_attributes(class_cache, ENV_VARS_TO_PROPAGATE=names)


def stop_data_executions(threads: Iterable[threading.Thread]) -> None:
    """Guard: stop each Ray Data execution among `threads`, and kill its actors.

    Closing a dataset's iterator does neither before the first batch has arrived.
    """
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    for thread in threads:
        if isinstance(thread, StreamingExecutor):
            thread.shutdown(force=True)
            thread.join(_EXECUTOR_JOIN_SECONDS)  # Its own wait is too short while actors start.


def fit_trainer(train_loop: Callable[[Any], None], *, is_private: bool, **options: Any) -> None:
    """Guard: run `train_loop` as Ray's TorchTrainer would with `options`, with two differences.

    Ctrl-C aborts the run and propagates, where Ray's handler would exit with code 0. And if
    `is_private`, no process group is created, since PyTorch's TCP rendezvous listens on every
    address. `train_loop` must then create one.
    """
    from ray.train.backend import Backend, BackendConfig
    from ray.train.torch import TorchConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    controllers = []

    class UnconnectedBackend(Backend):
        share_cuda_visible_devices = True

    class UnconnectedConfig(BackendConfig):
        @property
        def backend_cls(self) -> type[Backend]:
            return UnconnectedBackend

    class InterruptibleTrainer(DataParallelTrainer):
        def _register_sigint_handler(self, controller: Any) -> None:
            controllers.append(controller)

    backend_config = UnconnectedConfig() if is_private else TorchConfig()
    try:
        InterruptibleTrainer(train_loop, backend_config=backend_config, **options).fit()
    except KeyboardInterrupt:
        for controller in controllers:
            controller.abort.remote()
        raise


def skip_monitor_processes() -> AbstractContextManager[None]:
    """Speed patch, 1.4 s: start neither the autoscaler's nor the log monitor."""
    from ray._private.node import Node

    return _override_attributes(Node, start_monitor=_NullObject(), start_log_monitor=_NullObject())


@contextmanager
def skip_data_helper_actors() -> Iterator[None]:
    """Speed patch, 1.7 s: start neither Ray Data's statistics nor its autoscaling actor.

    They serve a dashboard and an autoscaler, which a private Ray does not have.
    """
    import ray
    from ray.data import ExecutionResources
    from ray.data._internal import stats
    from ray.data._internal.execution import streaming_executor

    total_resources = ExecutionResources.from_resource_dict(ray.cluster_resources())
    autoscaler = SimpleNamespace(
        get_total_resources=lambda: total_resources,
        try_trigger_scaling=_NullObject(),
        on_executor_shutdown=_NullObject(),
    )
    with (
        _override_attributes(stats, get_or_create_stats_actor=_NullObject()),
        _override_attributes(
            streaming_executor, create_cluster_autoscaler=lambda *_, **__: autoscaler
        ),
    ):
        yield


class _NullObject:
    """Accepts any attribute access and any call, and does nothing."""

    def __getattr__(self, name: str) -> Self:
        return self

    def __call__(self, *arguments: object, **options: object) -> Self:
        return self


@contextmanager
def _override_attributes(target: object, **values: object) -> Iterator[None]:
    """Set attributes of `target` for the block. One that Ray has removed raises AttributeError."""
    originals = {name: getattr(target, name) for name in values}
    try:
        for name, value in values.items():
            setattr(target, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(target, name, value)
