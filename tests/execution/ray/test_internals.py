"""The guards in `internals`.

Three more need a cluster or an executor. `cluster/test_uv_run.py` covers the uv hook, and
`test_executors.py` covers Tune's AWS keys and the end of a Ray Data execution.
"""

import ast
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import midface
from midface.execution.ray import internals

# Ray is imported first, as by a user's script, so that it has read its environment variables.
DESCRIBE_PRIVATE_RAY = """
import json, os, psutil, ray
from midface.execution.ray.runtime import start_private_ray

tokens = []
for _ in range(2):
    with start_private_ray(cpus=1):
        tokens.append(os.environ["RAY_AUTH_TOKEN"])
        assert ray.cluster_resources()["CPU"] == 1
        children = psutil.Process().children(recursive=True)
        commands = [" ".join(child.cmdline()) for child in children]
        addresses = [link.laddr.ip for child in children for link in child.net_connections()]
print(json.dumps({"tokens": tokens, "commands": commands, "addresses": addresses}))
"""


@pytest.fixture(scope="module")
def private_ray(tmp_path_factory):
    """Facts about the second of two private Rays that one process starts."""
    home = tmp_path_factory.mktemp("home")
    # With this file, Ray queries no metadata address even if the guard under test fails.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = [sys.executable, "-c", DESCRIBE_PRIVATE_RAY]
    output = subprocess.check_output(command, env=environment, text=True, timeout=200)
    return SimpleNamespace(home=home, **json.loads(output))


@pytest.mark.ray
def test_private_ray_starts_no_api_server(private_ray):
    assert any("gcs_server" in command for command in private_ray.commands)
    assert not any("dashboard/dashboard.py" in command for command in private_ray.commands)


@pytest.mark.ray
def test_private_ray_binds_only_loopback(private_ray):
    assert {address.removeprefix("::ffff:") for address in private_ray.addresses} == {"127.0.0.1"}


@pytest.mark.ray
def test_each_private_ray_works_with_a_new_token_that_is_not_saved(private_ray):
    assert len(set(private_ray.tokens)) == 2
    assert not (private_ray.home / ".ray").exists()


@pytest.mark.slow
def test_interrupted_training_aborts_its_controller_and_propagates(monkeypatch):
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    calls, sigint_handler = [], signal.getsignal(signal.SIGINT)
    controller = SimpleNamespace(abort=SimpleNamespace(remote=lambda: calls.append("abort")))

    def interrupt_fit(trainer):
        trainer._register_sigint_handler(controller)
        raise KeyboardInterrupt

    assert hasattr(DataParallelTrainer, "_register_sigint_handler")
    monkeypatch.setattr(DataParallelTrainer, "fit", interrupt_fit)
    with pytest.raises(KeyboardInterrupt):
        internals.fit_trainer(lambda config: None, is_private=True)
    assert calls == ["abort"]
    assert signal.getsignal(signal.SIGINT) is sigint_handler


def test_no_other_module_imports_a_private_part_of_ray():
    modules = set()
    for path in Path(midface.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "ray":
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                if any(part in name for name in names for part in ("._", ".v2", ".execution")):
                    modules.add(path.name)
    assert modules == {"internals.py"}
