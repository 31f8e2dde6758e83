import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from midface.cli import main
from tests.support.processes import list_live_commands, start_command, watch_processes
from tests.support.workspace import Workspace


def test_layers_lists_names_and_widths(capsys):
    assert main(["layers", "mobilefacenet"]) == main(["layers", "timm:resnet18"]) == 0
    rows = {row[0]: row[1:] for row in map(str.split, capsys.readouterr().out.splitlines())}
    assert rows["block8"] == ["yes", "128x14x12", "128x7x6", "5376"]
    assert rows["block7"] == ["128x14x12", "128x7x6", "5376"]
    assert rows["layer4"] == ["yes", "512x4x4", "512x3x3", "4608"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--labels", "nope.csv"], "no such file"),
        (["--images", "nope"], "no such directory"),
        (["--weights", "nope.pt"], "no weights file"),
        (["--weights", "labels.csv"], "holds no weights"),
        (["--network", "timm:resnet1000"], "timm has no model"),
        (["--layers", "C9"], "no layer 'C9'"),
        (["--solver", "sgd"], "'block' or 'linearsvc'"),
        (["--store", "images"], "no midface store"),
        (["job.toml", "--min-score", "2"], "align.min_score"),
    ],
)
def test_invalid_input_exits_2_before_starting_ray_or_creating_the_store(
    flags, message, workspace, monkeypatch, capsys
):
    monkeypatch.chdir(workspace.directory)
    monkeypatch.delattr("midface.execution.ray.cluster.Cluster.start")
    default_arguments = (
        "run --images images --labels labels.csv --weights weights.safetensors --store store"
    )
    assert main([*default_arguments.split(), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not workspace.store.exists()


@pytest.fixture(scope="module")
def observed_run(drawings, tmp_path_factory):
    """The output, processes and connections of one `midface run` on one CPU."""
    directory = tmp_path_factory.mktemp("observed")
    workspace = Workspace(shutil.copytree(drawings, directory / "work"))
    workspace.edit_labels(lambda labels: labels.rename({"Smiling": "[bold]x[/]"}))
    home = directory / "home"
    home.mkdir()
    # Ray's and OpenVINO's telemetry uses a proxy if one is set, so this server would receive it.
    with socket.create_server(("127.0.0.1", 0)) as proxy_server:
        proxy_url = f"http://127.0.0.1:{proxy_server.getsockname()[1]}"
        env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(home),
            "http_proxy": proxy_url,
            "https_proxy": proxy_url,
        }
        process = start_command("run", workspace.job, "--cpus", 1, env=env)
        children, addresses = watch_processes(process)
        stdout, stderr = process.communicate(timeout=10)
        pending_connections, _, _ = select.select([proxy_server], [], [], 0)
    assert process.returncode == 0, stderr
    return SimpleNamespace(
        stdout=stdout,
        stderr=stderr,
        home=home,
        children=children,
        surviving_children=list_live_commands(children),
        addresses=addresses,
        used_proxy=bool(pending_connections),
    )


@pytest.mark.ray
def test_run_uses_only_loopback_and_sends_no_telemetry(observed_run):
    assert not observed_run.used_proxy
    assert observed_run.addresses
    assert all(address.is_loopback for address in observed_run.addresses), observed_run.addresses


@pytest.mark.ray
def test_run_leaves_no_process(observed_run):
    assert len(observed_run.children) > 5
    assert not observed_run.surviving_children


@pytest.mark.ray
def test_run_writes_only_the_engine_cache_to_home(observed_run):
    home = observed_run.home
    actual = {path.relative_to(home).parts[:3] for path in home.glob("**/*") if path.is_file()}
    assert actual == {(".cache", "midface", "engines")}


@pytest.mark.ray
def test_run_prints_only_progress_to_stderr(observed_run):
    prefixes = ("toy:", "Align and extract", "Fit", "Fuse", "Tag")
    lines = observed_run.stderr.splitlines()
    assert all(line.startswith(prefixes) for line in lines), observed_run.stderr


@pytest.mark.ray
def test_run_prints_results_with_literal_attribute_names(observed_run):
    assert observed_run.stdout.strip().splitlines()[1].split()[:3] == ["Attribute", "Best", "layer"]
    assert "[bold]x[/]" in observed_run.stdout


@pytest.mark.ray
@pytest.mark.parametrize(
    ("trigger_path", "signal_number"),
    [("writers", signal.SIGTERM), ("faces", signal.SIGINT)],
)
def test_sigint_or_sigterm_leaves_no_process(workspace, trigger_path, signal_number):
    process = start_command("run", workspace.job, start_new_session=True)
    children, _ = watch_processes(
        process, lambda: (workspace.store / trigger_path).exists() and process.children()
    )
    # A terminal signals the process group, and Kubernetes only the first process.
    (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
    children |= watch_processes(process)[0]
    _, stderr = process.communicate(timeout=10)
    assert process.returncode == 1
    assert "interrupted" in stderr, stderr
    assert "Traceback" not in stderr
    assert not list_live_commands(children)


SUPPRESSING_PROGRAM = """
import contextlib, signal, sys
from midface.cli import main
from midface.execution.ray.cluster import Cluster

def suppress_interrupt(*_):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)

Cluster.start = suppress_interrupt
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_interrupt_that_a_library_suppresses_still_stops_the_run(workspace):
    # In a subprocess, since other tests' Ray has replaced this process's SIGTERM handler.
    command = [sys.executable, "-c", SUPPRESSING_PROGRAM, "run", workspace.job]
    env = os.environ | {"RAY_ENABLE_AUTO_CONNECT": "0"}
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=100)
    assert result.returncode == 1
    assert "interrupted" in result.stderr, result.stderr
