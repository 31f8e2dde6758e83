"""Under `uv run`, Ray by default uploads the current directory to the cluster."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

PRINT_WORKING_DIR = """
import sys
import ray
from midface.execution.ray.runtime import attach_to_ray, start_private_ray

with attach_to_ray(sys.argv[1]) if sys.argv[1] else start_private_ray(cpus=1):
    print(ray.get_runtime_context().runtime_env.get("working_dir"))
"""


@pytest.mark.parametrize("is_attached", [False, True])
def test_current_directory_is_not_uploaded(is_attached, cluster, tmp_path):
    (tmp_path / "private.jpg").write_bytes(b"private")
    uv_run = [find_uv_bin(), "run", "--no-project", "--offline", "--python", sys.executable]
    command = [*uv_run, "python", "-c", PRINT_WORKING_DIR, cluster.address if is_attached else ""]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == "None", result.stderr
