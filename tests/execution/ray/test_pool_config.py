import pytest
from hypothesis import given
from hypothesis import strategies as st

from midface.config.job import ResourceSettings
from midface.execution.ray.pool_config import PoolConfig, compute_pool_config

DEFAULTS = {"nodes": [{"CPU": 48}], "gpu_count": 0, "can_grow": False, "decodes_images": True}
GPU_NODE = {"CPU": 24, "GPU": 1}
H100_NODE, T4_NODE = (GPU_NODE | {f"accelerator_type:{name}": 1} for name in ("H100", "T4"))
TWO_GPUS = {"nodes": [GPU_NODE] * 2, "gpu_count": 2}

CASES = {
    "one worker for each CPU": ({}, 100, {}, PoolConfig(48, 48, 1, 0, 1)),
    "no more workers than tasks": ({}, 4, {}, PoolConfig(4, 4, 1, 0, 12)),
    "a cluster may grow": ({}, 100, {"can_grow": True}, PoolConfig(48, 100, 1, 0, 1)),
    "cpus limits the growth": ({"cpus": 8}, 100, {"can_grow": True}, PoolConfig(8, 8, 1, 0, 1)),
    "actors share a GPU": ({}, 100, TWO_GPUS, PoolConfig(8, 8, 6, 0.25, 6)),
    "more actors share a large GPU": (
        {},
        100,
        TWO_GPUS | {"nodes": [H100_NODE] * 2},
        PoolConfig(32, 32, 1, 1 / 16, 1),
    ),
    "the smallest GPU sets the number": (
        {},
        100,
        TWO_GPUS | {"nodes": [H100_NODE, T4_NODE]},
        PoolConfig(8, 8, 6, 0.25, 6),
    ),
    "trials do not share a GPU": (
        {},
        100,
        TWO_GPUS | {"decodes_images": False},
        PoolConfig(2, 2, 24, 1, 24),
    ),
    "CPUs of other nodes decode nothing for a GPU": (
        {},
        100,
        {"nodes": [{"CPU": 4, "GPU": 1}, {"CPU": 96}], "gpu_count": 1},
        PoolConfig(1, 1, 4, 1, 4),
    ),
    "a head node without CPUs does not size the actors": (
        {},
        100,
        {"nodes": [{"GPU": 1}, H100_NODE], "gpu_count": 1},
        PoolConfig(16, 16, 1, 1 / 16, 1),
    ),
    "a pool of GPUs may grow": (
        {},
        100,
        TWO_GPUS | {"can_grow": True},
        PoolConfig(8, 100, 6, 0.25, 6),
    ),
    "gpus limits the growth": (
        {"gpus": 2},
        100,
        TWO_GPUS | {"can_grow": True},
        PoolConfig(8, 8, 6, 0.25, 6),
    ),
    "cpus limits the threads and the growth of GPU actors": (
        {"cpus": 8},
        100,
        TWO_GPUS | {"can_grow": True},
        PoolConfig(2, 2, 4, 1, 4),
    ),
}


@pytest.mark.parametrize(
    ("settings", "task_count", "options", "expected"), CASES.values(), ids=CASES
)
def test_pool_config(settings, task_count, options, expected):
    actual = compute_pool_config(ResourceSettings(**settings), task_count, **DEFAULTS | options)
    assert actual == expected


@given(
    nodes=st.lists(
        st.fixed_dictionaries({"CPU": st.integers(1, 200), "GPU": st.integers(1, 8)}), min_size=1
    ),
    gpus_per_actor=st.none() | st.floats(0.05, 1),
)
def test_every_node_has_the_cpus_to_fill_its_gpus(nodes, gpus_per_actor):
    gpu_count = sum(node["GPU"] for node in nodes)
    options = DEFAULTS | {"nodes": nodes, "gpu_count": gpu_count}
    pool = compute_pool_config(ResourceSettings(gpus_per_actor=gpus_per_actor), 10**6, **options)
    workers_per_gpu = pool.initial_size // gpu_count
    for node in nodes:
        assert node["GPU"] * workers_per_gpu * pool.cpus_per_worker <= node["CPU"] + 1e-9
    assert pool.threads_per_worker <= max(1, pool.cpus_per_worker)
