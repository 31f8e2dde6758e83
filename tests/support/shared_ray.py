"""A pytest plugin: one private Ray for all tests that use the `shared_ray` fixture."""

from contextlib import ExitStack

import pytest

from midface.execution.ray.runtime import start_private_ray

_RAY_STACK = pytest.StashKey[ExitStack]()


def uses_shared_ray(item):
    return item is not None and "shared_ray" in item.fixturenames


@pytest.fixture(scope="session")
def shared_ray(pytestconfig):
    """Start a Ray with one CPU, since one worker starts sooner than two."""
    with ExitStack() as stack:
        pytestconfig.stash[_RAY_STACK] = stack
        stack.enter_context(start_private_ray(cpus=1, gpus=0))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop the shared Ray after its last test, because later tests start their own."""
    try:
        return (yield)
    finally:
        if _RAY_STACK in item.config.stash and not uses_shared_ray(nextitem):
            item.config.stash[_RAY_STACK].close()
