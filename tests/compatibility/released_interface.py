"""Calls to midface's documented interface, shared by the fixture's generator and its tests."""

import contextlib
import io
import re
from urllib.parse import quote

import safetensors.torch
from torch import nn

import midface
from midface.cli import main

# Replaces the workspace's absolute path in the archived files that contain it.
ROOT_PLACEHOLDER = "@WORKSPACE@"
TEXT_SUFFIXES = (".json", ".html")

STORES = ("store", "random-store")
# The source and the `model` argument of each Predictor whose output is recorded.
PREDICTORS = {
    "store-best": ("store", "best"),
    "store-fused": ("store", "fused"),
    "random-store-fused": ("random-store", "fused"),
    "exported-best": ("exported-best", None),
    "exported-fused": ("exported-fused", None),
}
VERIFY_FLAGS = ("--backbone", "mobilefacenet", "--layer", "embedding", "--dataset", "labelled")


def create_own_module():
    return nn.Sequential(nn.Conv2d(3, 4, 5, 4), nn.ReLU(), nn.Conv2d(4, 4, 3, 2), nn.AvgPool2d(6))


def register_own_network(root):
    module = create_own_module()
    module.load_state_dict(safetensors.torch.load_file(root / "weights/own.safetensors"))
    midface.register_network("fixture", module, layers=["2"])


def run_command(*arguments):
    """Run the `midface` command in this process. Return its exit code and standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exit_code = main([str(argument) for argument in arguments])
        except SystemExit as error:
            exit_code = error.code
    return exit_code, output.getvalue()


def list_flags(command):
    return sorted(set(re.findall(r"--[a-z]+(?:-[a-z]+)*", run_command(command, "--help")[1])))


def read_tables(store_path):
    """Return every table that `midface.open` reads, as a DataFrame by name."""
    store = midface.open(store_path)
    tables = {
        "catalog": store.catalog(),
        "labels": store.labels(),
        "faces": store.faces(),
        "results": store.results(),
        "predictions-best": store.predictions(model="best"),
        "predictions-fused": store.predictions(model="fused"),
    }
    for entry in store.manifest.datasets["labelled"].layers:
        name = f"features-{entry.backbone}-{quote(entry.layer, safe='')}"
        tables[name] = store.features(entry.layer, backbone=entry.backbone)
    return {name: table.collect() for name, table in tables.items()}


def predict_images(root, source, model):
    """Predict with detection on the unlabelled images, and with given landmarks on the others."""
    predictor = midface.Predictor(root / source, model=model, device="cpu")
    return {
        "detected": predictor.predict(root / "unlabelled.zip"),
        "given": predictor.predict(root / "images", landmarks=root / "landmarks.csv"),
    }
