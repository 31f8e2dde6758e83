"""A two-node Ray cluster and an S3 server, both on loopback."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from midface.execution.ray.runtime import restrict_to_loopback
from tests.support.object_stores import find_free_port, serve_s3
from tests.support.processes import wait_until
from tests.support.workspace import Workspace, run_command


@pytest.fixture(scope="package")
def s3():
    with serve_s3() as filesystem:
        yield filesystem


class TwoNodeCluster:
    """A head node and a worker node, each with one CPU."""

    def __init__(self, gates):
        from ray.cluster_utils import Cluster

        port = find_free_port()
        self.gates = gates
        self.cluster = Cluster(shutdown_at_exit=False)
        self.cluster.add_node(
            num_cpus=1,
            include_dashboard=True,
            dashboard_port=port,
            dashboard_agent_listen_port=find_free_port(),  # Another Ray may have the default.
            # These detect a dead node in seconds.
            _system_config={"health_check_period_ms": 500, "health_check_initial_delay_ms": 500},
        )
        self.address, self.dashboard = self.cluster.address, f"http://127.0.0.1:{port}"
        self.worker_node = self.cluster.add_node(num_cpus=1)

    def replace_worker_node(self):
        self.cluster.remove_node(self.worker_node, allow_graceful=False)
        self.worker_node = self.cluster.add_node(num_cpus=1, wait=False)


@pytest.fixture(scope="package")
def cluster(s3, tmp_path_factory):
    # With this file in its home directory, Ray's dashboard queries no metadata address.
    home, gates = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("gates")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("MIDFACE_TEST_GATES", str(gates))
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{find_free_port()}")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        fault_injection = Path(__file__).parent / "fault_injection"
        patch.setenv("PYTHONPATH", str(fault_injection), prepend=os.pathsep)
        with restrict_to_loopback():
            cluster = TwoNodeCluster(gates)
            yield cluster
            cluster.cluster.shutdown()


class ImageGates:
    """Blocks the workers that decode chosen images, so that a kill always interrupts them."""

    def __init__(self, directory):
        self.directory = directory

    def close_gates(self, image_paths):
        for path in image_paths:
            (self.directory / f"gate-{hashlib.sha256(path.read_bytes()).hexdigest()}").touch()

    def open_gates(self):
        for path in self.directory.glob("gate-*"):
            path.unlink()

    def wait_for_blocked_workers(self, driver, count):
        """Return the next `count` processes that reach a gate."""

        def list_markers():
            assert driver.poll() is None, driver.communicate()
            markers = list(self.directory.glob("blocked-*"))
            return markers if len(markers) == count else None

        workers = []
        for marker in wait_until(list_markers):
            workers.append(psutil.Process(int(marker.name.partition("-")[2])))
            marker.unlink()
        return workers


@pytest.fixture
def gates(cluster):
    gates = ImageGates(cluster.gates)
    yield gates
    gates.open_gates()
    for marker in cluster.gates.iterdir():
        marker.unlink()


@pytest.fixture(scope="package")
def reference_workspace(cluster, drawings, tmp_path_factory):
    """The drawings' job, run without faults on a private Ray. Tests only read it."""
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("reference") / "work"))
    result = run_command("run", workspace.job)
    assert result.returncode == 0, result.stderr
    return workspace
