"""Write the stores and exported models of a release to one archive, with their expected contents.

Run it with the Python of a checkout of that release, installed with its pinned versions:

    OV_CPU_MAX_ISA=AVX2 RELEASE/.venv/bin/python generate_fixture.py fixtures/COMMIT.tar.xz

That variable keeps OpenVINO in float32 on any CPU. The images are drawings, and all weights are
random. Large tensors repeat a few values, the checkpoint's too, so that the archive stays small.
"""

import json
import os
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import released_interface as interface
import safetensors.torch
import timm
import torch
import transformers
from midface.datasets.annotations import LANDMARK_COLUMNS
from midface.numerics.backbones.mobilefacenet import MobileFaceNet
from midface.numerics.drawings import draw_face
from midface.numerics.retinaface import MobileRetinaFace
from midface.numerics.warp import CROPS

PERSON_COUNT, IMAGES_PER_PERSON, UNLABELLED_COUNT = 20, 2, 4
IMAGE_SIDE = 96
INPUT_MTIME = 1_700_000_000
WEIGHT_PERIOD = 251
ATTRIBUTES = ("Smiling", "Wide_Face", "Long_Hair", "Wearing_Hat")
COMMANDS = (
    *("demo", "run", "align", "extract", "fit", "tag", "status", "submit"),
    *("predict", "search", "report", "export", "train", "verify", "layers"),
)

SHARED_SETTINGS = """
[datasets.labelled]
images = "images"
labels = "labels.csv"
landmarks = "landmarks.csv"
identities = "folder"

[align]
weights = "weights/detector.safetensors"
check_landmarks = false
"""

JOB = f"""store = "store"
{SHARED_SETTINGS}
[datasets.unlabelled]
images = "unlabelled.zip"
probes_from = "labelled"

[backbones.mobilefacenet]
weights = "weights/mobilefacenet.safetensors"
layers = ["block0", "embedding"]

[backbones.nn1]
network = "nn1"
weights = "trained"
layers = ["C2"]
precision = "float32"

[backbones.timm]
network = "timm:test_resnet"
weights = "weights/timm.safetensors"
layers = ["layer1"]
grid = 2
mirror = false
precision = "float32"

[backbones.hf]
network = "hf:./weights/hf"
size = 48
precision = "float32"

[backbones.onnx]
network = "onnx:weights/network.onnx"
channels = "bgr"
precision = "float32"

[backbones.own]
network = "own:fixture"
precision = "float32"

[fit]
C = [0.1, 1]
min_examples = 2
rows_of = {{ Smiling = ["all", "lower"] }}

[train]
images = "images"
landmarks = "landmarks.csv"
widths = [4, 4, 2, 2, 2, 2]
batch_size = 8
epochs = 2
batch_norm = true
"""

RANDOM_BACKBONES = {
    "mobilefacenet": ("mobilefacenet", "block0"),
    "nn1": ("nn1", "C2"),
    "timm": ("timm:test_resnet", "layer1"),
    "hf": ("hf:./weights/hf", "block0"),
}
RANDOM_JOB = (
    f'store = "random-store"\n{SHARED_SETTINGS}\n[fit]\nC = [1]\nmin_examples = 2\n'
    + "".join(
        f'\n[backbones.{name}]\nnetwork = "{network}"\nweights = "random"\nlayers = ["{layer}"]\n'
        'grid = 1\nprecision = "float32"\n'
        for name, (network, layer) in RANDOM_BACKBONES.items()
    )
)


def make_compressible(tensors):
    """Fill each large tensor, in place, with repetitions of its first WEIGHT_PERIOD values."""
    for tensor in tensors.values():
        if tensor.is_floating_point() and tensor.numel() > 2 * WEIGHT_PERIOD:
            values = tensor.view(-1)
            values.copy_(values[torch.arange(len(values)) % WEIGHT_PERIOD])


@torch.no_grad()
def initialize_network(network):
    """Make the weights compressible, and fit batch norm so that deep layers keep their scale."""
    make_compressible(network.state_dict())
    for _ in range(30):
        network.train()(torch.randn(2, 3, 112, 96))
    return network.eval()


@torch.no_grad()
def create_detector():
    """Return a random RetinaFace whose output biases give one face near the image's centre.

    Only one anchor size of the coarsest level scores, and its boxes all overlap. The result is
    their weighted mean, which depends on the random layers but is stable under rounding.
    """
    network = initialize_network(MobileRetinaFace())
    network.body.stage1[0][0].weight /= 64  # Its input is not divided by a standard deviation.
    for head in (*network.ClassHead, *network.BboxHead, *network.LandmarkHead):
        head.conv1x1.weight *= 0.05
        head.conv1x1.bias.zero_()
    for head in network.ClassHead:
        head.conv1x1.bias[0::2] = 10
    network.ClassHead[2].conv1x1.bias[0] = -2
    network.BboxHead[2].conv1x1.bias[2:4] = 4
    template = torch.tensor(CROPS["head"].at_height(IMAGE_SIDE).landmarks) - IMAGE_SIDE / 2
    network.LandmarkHead[2].conv1x1.bias[:10] = template.flatten() / (0.1 * 256)
    return network


def write_weights(directory):
    directory.mkdir()
    torch.manual_seed(0)
    networks = {
        "mobilefacenet": initialize_network(MobileFaceNet()),
        "timm": initialize_network(timm.create_model("test_resnet", zero_init_last=False)),
        "detector": create_detector(),
        "own": interface.create_own_module(),
    }
    for name, network in networks.items():
        safetensors.torch.save_file(network.state_dict(), directory / f"{name}.safetensors")

    example = torch.zeros(1, 3, 112, 112)
    torch.onnx.export(
        interface.create_own_module(), example, directory / "network.onnx", dynamo=False
    )

    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, patch_size=16, image_size=48
    )
    model = transformers.Dinov2Model(config)
    make_compressible(model.state_dict())
    model.save_pretrained(directory / "hf")
    normalization = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (directory / "hf/preprocessor_config.json").write_text(json.dumps(normalization))


def write_images(root):
    """Write the images and their tables. One image is empty, and one has no given landmarks."""
    label_rows, landmark_rows = [], []
    with zipfile.ZipFile(root / "unlabelled.zip", "w") as archive:
        for index in range(PERSON_COUNT * IMAGES_PER_PERSON + UNLABELLED_COUNT):
            drawing = draw_face(np.random.default_rng(index))
            image = drawing.image.resize((IMAGE_SIDE, IMAGE_SIDE))
            person, image_index = divmod(index, IMAGES_PER_PERSON)
            if person >= PERSON_COUNT:
                with archive.open(f"{index}.jpg", "w") as member:
                    image.save(member, "JPEG", quality=60)
                continue
            image_id = f"p{person}/p{person}_{image_index + 1:04d}.jpg"
            (root / "images" / image_id).parent.mkdir(parents=True, exist_ok=True)
            image.save(root / "images" / image_id, quality=60)
            labels = {name: drawing.attributes[name] for name in ATTRIBUTES}
            split = "test" if person % 5 == 0 else "val" if person % 5 == 1 else "train"
            label_rows.append({"image": image_id, "split": split, **labels})
            points = (drawing.landmarks.ravel() * IMAGE_SIDE / drawing.image.width).round(2)
            landmark_rows.append(
                {"image": image_id, **dict(zip(LANDMARK_COLUMNS, points.tolist(), strict=True))}
            )
    label_rows[4]["Smiling"] = None
    (root / "images" / label_rows[-1]["image"]).write_bytes(b"")
    pl.DataFrame(label_rows).write_csv(root / "labels.csv")
    pl.DataFrame(landmark_rows[1:]).write_csv(root / "landmarks.csv")
    matched_pairs = [f"p{person} 1 2" for person in range(10)]
    mismatched_pairs = [f"p{person} 1 p{person + 10} 2" for person in range(10)]
    (root / "pairs.txt").write_text("\n".join(matched_pairs + mismatched_pairs))


def run_checked(*arguments):
    exit_code, output = interface.run_command(*arguments)
    assert exit_code == 0, arguments
    return output


def write_stores(root):
    run_checked("train", root / "job.toml")
    (checkpoint,) = root.glob("store/training/*/checkpoint.safetensors")
    tensors = safetensors.torch.load(checkpoint.read_bytes())
    make_compressible(tensors)
    checkpoint.write_bytes(safetensors.torch.save(tensors))
    run_checked("train", root / "job.toml")  # Writes trained/ again, from that checkpoint.
    run_checked("run", root / "job.toml")
    run_checked("run", root / "random-job.toml")
    for model in ("best", "fused"):
        run_checked("export", root / "store", "--model", model, "--out", root / f"exported-{model}")
    for source, count in (("exported-fused", 6), ("random-store/models/*=fused/*", 4)):
        (model_file,) = root.glob(f"{source}/model.json")
        assert len(json.loads(model_file.read_text())["backbones"]) == count, source


def write_expected_outputs(root):
    directory = root / "expected"
    for store in interface.STORES:
        (directory / store).mkdir(parents=True)
        for name, table in interface.read_tables(root / store).items():
            table.write_parquet(directory / store / f"{name}.parquet")
        status = run_checked("status", root / store, "--check", "--json")
        (directory / store / "status.json").write_text(status)
    for name, (source, model) in interface.PREDICTORS.items():
        for mode, table in interface.predict_images(root, source, model).items():
            table.write_parquet(directory / f"predict-{name}-{mode}.parquet")
    verification = run_checked(
        "verify", root / "store", "--pairs", root / "pairs.txt", "--json", *interface.VERIFY_FLAGS
    )
    (directory / "verify.json").write_text(verification)
    flags = {command: interface.list_flags(command) for command in COMMANDS}
    (directory / "flags.json").write_text(json.dumps(flags))


def write_archive(root, archive_path):
    def remove_owner(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    paths = sorted(path for path in root.rglob("*") if path.is_file())
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in paths:
            if path.suffix in interface.TEXT_SUFFIXES and str(root) in (text := path.read_text()):
                path.write_text(text.replace(str(root), interface.ROOT_PLACEHOLDER))
            for machine_path in (root, Path(sys.prefix), Path(__file__).parent):
                assert os.fsencode(machine_path) not in path.read_bytes(), path
            archive.add(path, path.relative_to(root).as_posix(), filter=remove_owner)


def main():
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory).resolve()
        write_weights(root / "weights")
        write_images(root)
        (root / "job.toml").write_text(JOB)
        (root / "random-job.toml").write_text(RANDOM_JOB)
        for path in root.rglob("*"):
            os.utime(path, (INPUT_MTIME, INPUT_MTIME))
        interface.register_own_network(root)
        write_stores(root)
        write_expected_outputs(root)
        write_archive(root, sys.argv[1])


if __name__ == "__main__":
    main()
