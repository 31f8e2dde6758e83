"""The VM launcher's file and the image, in Ray's own code with a mock of ssh."""

import json
import re
import shlex
from fnmatch import fnmatch

import pytest
from ray.autoscaler._private.aws.config import _check_ami, _configure_iam_role
from ray.autoscaler._private.command_runner import DockerCommandRunner

from tests.deployment.test_infra import INFRA_DIRECTORY, read_yaml

DOCKERFILE = (INFRA_DIRECTORY / "Dockerfile").read_text().replace("\\\n", " ")


@pytest.fixture
def config():
    return read_yaml(INFRA_DIRECTORY / "vm-cluster.yaml")


class MockGpuHost:
    """Answers the commands that Ray sends over ssh, and records them."""

    ssh_user, cluster_name = "ubuntu", "midface"

    def __init__(self):
        self.commands = []

    def run(self, command, **options):
        self.commands.append(command)
        if ".Config.Env" in command:
            (variables,) = re.findall(r"(?m)^ENV (.*)", DOCKERFILE)
            return json.dumps(shlex.split(variables)).encode()
        if ".Runtimes" in command:
            return b"map[nvidia:{nvidia-container-runtime []}]"
        if "meminfo" in command:
            return b"MemAvailable: 1000000 kB"
        return b"/usr/bin/docker" if "command -v" in command else b"false"


def create_docker_run_command(config, *, as_head):
    runner = DockerCommandRunner(
        config["docker"],
        log_prefix="",
        node_id="node",
        provider=None,
        auth_config=config["auth"],
        cluster_name=config["cluster_name"],
        process_runner=None,
        use_internal_ip=True,
    )
    runner.ssh_command_runner = host = MockGpuHost()
    runner.run_init(as_head=as_head, file_mounts=config["file_mounts"], sync_run_yet=True)
    (command,) = (command for command in host.commands if command.startswith("docker run"))
    return command


@pytest.mark.parametrize("as_head", [True, False])
def test_token_is_mounted_in_the_home_of_the_container_user(config, as_head):
    assert "useradd --create-home --uid 1000 ray" in DOCKERFILE
    assert ":/home/ray/.ray/auth_token " in create_docker_run_command(config, as_head=as_head)


def test_worker_container_sees_its_gpus(config):
    command = create_docker_run_command(config, as_head=False)
    assert "--runtime=nvidia" in command
    assert "--env NVIDIA_VISIBLE_DEVICES=all" in command


def test_image_has_what_the_autoscaler_calls():
    assert {"openssh-client", "rsync", "boto3"} <= set(DOCKERFILE.split())


def test_ray_keeps_the_machine_image_and_the_role_of_the_head(config, monkeypatch):
    monkeypatch.setattr("ray.autoscaler._private.aws.config._get_instance_profile", None)
    expected = json.dumps(config)
    _check_ami(config)
    _configure_iam_role(config)
    assert json.dumps(config) == expected


def test_head_may_launch_workers_with_their_role_and_image(config):
    worker = config["available_node_types"]["gpu"]["node_config"]
    statements = json.loads((INFRA_DIRECTORY / "head-policy.json").read_text())["Statement"]
    parameter = worker["ImageId"].removeprefix("resolve:ssm:")
    requests = {
        "ec2:RunInstances": "arn:aws:ec2:us-west-2:1:instance/i-1",
        "iam:PassRole": f"arn:aws:iam::1:role/{worker['IamInstanceProfile']['Name']}",
        "ssm:GetParameters": f"arn:aws:ssm:us-west-2::parameter{parameter}",
    }
    for action, resource in requests.items():
        assert any(
            action in statement["Action"] and fnmatch(resource, statement["Resource"])
            for statement in statements
        ), action
