"""A submitted job on Ray's real autoscaler, whose nodes are local processes with logical GPUs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from midface.execution.ray.runtime import start_private_ray
from tests.execution.cluster.conftest import ImageGates
from tests.execution.cluster.test_faults import assert_tables_equal
from tests.support.logical_gpus import enable_logical_gpus
from tests.support.object_stores import is_listening
from tests.support.processes import start_command, wait_until
from tests.support.workspace import Workspace

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("isolated_network")]

TESTS_DIRECTORY = Path(__file__).parents[1]
DASHBOARD_PORT = 8265
HEAD_NODE_ID = "f" * 51 + "00000"  # The fake provider's.
OBJECT_STORE_BYTES = 10**8
CLUSTER_CONFIG = {
    "cluster_name": "fake",
    "max_workers": 2,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_NODE_ID,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 2, "GPU": 2, "object_store_memory": OBJECT_STORE_BYTES},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 10,
    "initialization_commands": [],
    **{f"{prefix}setup_commands": [] for prefix in ("", "head_", "worker_")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
}
# Ray's wheel lacks the file with the fake provider's defaults, so the config serves as its own.
SITE_CUSTOMIZATION = """
import pathlib, sys
import tests.execution.cluster.fault_injection.sitecustomize
import tests.support.logical_gpus.sitecustomize

if any("autoscaler" in word for word in sys.orig_argv):
    from ray.autoscaler._private.providers import _DEFAULT_CONFIGS

    _DEFAULT_CONFIGS["fake_multinode"] = lambda: pathlib.Path(__file__).with_name("cluster.json")
"""


@pytest.fixture
def gpu_marker(tmp_path, monkeypatch):
    return enable_logical_gpus(monkeypatch, tmp_path)


@pytest.fixture
def gates(gpu_marker, tmp_path, monkeypatch):
    """Start the head node, on whose workers these gates block the decoding of images."""
    (tmp_path / "cluster.json").write_text(json.dumps(CLUSTER_CONFIG))
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    for directory in (TESTS_DIRECTORY.parent, tmp_path):
        monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MIDFACE_TEST_GATES", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token-of-this-test")
    health_checks = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000}
    command = [
        *("ray", "start", "--head", "--block", "--num-cpus=0", "--disable-usage-stats"),
        f"--autoscaling-config={tmp_path / 'cluster.json'}",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
        f"--system-config={json.dumps(health_checks)}",
    ]
    # A socket's path must be short, and those in `tmp_path` are not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as ray_directory:
        environment = os.environ | {
            "RAY_TMPDIR": ray_directory,
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_NODE_ID,
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        head = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        try:
            assert any("will now block" in line for line in head.stdout)
            wait_until(lambda: is_listening(DASHBOARD_PORT))
            yield ImageGates(tmp_path)
        finally:
            kill_process_tree(head)


def kill_process_tree(root):
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_job_scales_from_zero_and_survives_a_lost_node(workspace, gates, gpu_marker, tmp_path):
    reference = Workspace(shutil.copytree(workspace.directory, tmp_path / "reference"))
    gates.close_gates(workspace.images.iterdir())
    address = f"http://127.0.0.1:{DASHBOARD_PORT}"
    driver = start_command("submit", workspace.job, "--address", address)

    # The job has three shards, and the third actor needs the second node.
    actors = gates.wait_for_blocked_workers(driver, 3)
    visible_gpus = dict(line.split() for line in gpu_marker.read_text().splitlines())
    assignments = {(actor.parent(), visible_gpus[str(actor.pid)]) for actor in actors}
    assert sorted(gpu for _, gpu in assignments) in (["0", "0", "1"], ["0", "1", "1"])
    raylets = [raylet for raylet, _ in assignments]
    assert len(set(raylets)) == 2

    kill_process_tree(max(raylets, key=raylets.count))
    gates.open_gates()
    log, errors = driver.communicate(timeout=300)
    assert driver.returncode == 0, log + errors
    assert "Align and extract net: PyTorch float16" in log
    with start_private_ray(cpus=1, gpus=1):
        reference.run_job()
    assert_tables_equal(workspace, reference)
