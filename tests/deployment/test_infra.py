import json
import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
import yaml

INFRA_DIRECTORY = Path(__file__).parents[2] / "infra"


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def forbid_undeclared_fields(schema):
    """Return `schema` with undeclared fields forbidden. Kubernetes would drop them silently."""
    if isinstance(schema, dict):
        schema = {key: forbid_undeclared_fields(value) for key, value in schema.items()}
        if schema.get("type") == "object" and schema.get("properties"):
            schema.setdefault("additionalProperties", False)
    return schema


def test_vm_cluster_matches_ray_schema():
    schema = Path(find_spec("ray").origin).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(
        read_yaml(INFRA_DIRECTORY / "vm-cluster.yaml"), json.loads(schema.read_text())
    )


def test_kuberay_files_describe_the_same_cluster():
    cluster = read_yaml(INFRA_DIRECTORY / "raycluster.yaml")["spec"]
    assert read_yaml(INFRA_DIRECTORY / "rayjob.yaml")["spec"]["rayClusterSpec"] == cluster


def test_kuberay_cluster_uses_the_installed_ray_version():
    assert read_yaml(INFRA_DIRECTORY / "raycluster.yaml")["spec"]["rayVersion"] == version("ray")


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_kuberay_file_matches_its_crd_schema(kind):
    if not (crd_directory := os.environ.get("MIDFACE_KUBERAY_CRDS")):
        pytest.skip("MIDFACE_KUBERAY_CRDS does not name KubeRay's config/crd/bases")
    versions = read_yaml(Path(crd_directory, f"ray.io_{kind}s.yaml"))["spec"]["versions"]
    (schema,) = (entry["schema"]["openAPIV3Schema"] for entry in versions if entry["name"] == "v1")
    jsonschema.validate(
        read_yaml(INFRA_DIRECTORY / f"{kind}.yaml"), forbid_undeclared_fields(schema)
    )
