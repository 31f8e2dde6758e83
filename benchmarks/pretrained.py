"""Time `pretrained:celeba` on single photos, beside pyfacer's detector and attribute network.

    python benchmarks/pretrained.py --data DIR

pyfacer's attribute network, FaRL, has random weights here, which does not change its speed. Both
libraries start from the path of a JPEG file, and may use every core.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import machine
import numpy as np
from machine import MIDFACE, time_command
from PIL import Image

MODEL = "pretrained:celeba"
MIDFACE_SCRIPT = f"import midface, sys; midface.Predictor({MODEL!r}).predict(sys.argv[1])"
PYFACER_SCRIPT = "import pretrained, sys; pretrained.create_pyfacer()(sys.argv[1])"
PROCESS_COUNT = 5
PHOTO_COUNT, PYFACER_PHOTO_COUNT = 200, 10
WARM_UP_COUNT = 3
LARGE_PHOTO_SIZE = (640, 480)


def create_pyfacer() -> Callable[[Path], object]:
    """Return a function from an image's path to pyfacer's attribute probabilities."""
    from unittest.mock import patch

    import stock
    import torch

    from midface.config.job import AlignSettings
    from midface.models.detectors import load_detector

    detector = stock.Pyfacer(load_detector(AlignSettings()).weights.file).detector
    from facer.face_attribute import farl

    def create_untrained_network(_path: str, **options: object) -> torch.nn.Module:
        return farl.farl_classification(**options)

    with (
        patch.object(farl, "load_face_attr", create_untrained_network),
        patch.object(torch.nn.Module, "cuda", lambda module: module),  # pyfacer requires a GPU.
    ):
        classifier = farl.FaRLFaceAttribute()

    @torch.inference_mode()
    def predict_attributes(path: Path) -> torch.Tensor:
        pixels = torch.from_numpy(np.array(Image.open(path).convert("RGB")))
        images = pixels[None].permute(0, 3, 1, 2)
        faces = detector(images)
        return classifier(images, {key: values[:1] for key, values in faces.items()})["attrs"]

    return predict_attributes


def list_photo_sets(data: Path, output_directory: Path) -> dict[str, list[Path]]:
    """Return photos of three sizes. The largest are LFW's on a grey background."""
    celeba = sorted((data / "celeba" / "img_align_celeba").glob("*.jpg"))[-PHOTO_COUNT:]
    lfw = sorted((data / "lfw").rglob("*.jpg"))[:PHOTO_COUNT]
    for path in lfw:
        canvas = Image.new("RGB", LARGE_PHOTO_SIZE, "grey")
        canvas.paste(Image.open(path), (195, 115))
        canvas.save(output_directory / path.name, quality=90)
    large = [output_directory / path.name for path in lfw]
    return {"CelebA, 178x218": celeba, "LFW, 250x250": lfw, "LFW on 640x480": large}


def print_latency(title: str, predict: Callable[[Path], object], paths: Sequence[Path]) -> None:
    milliseconds = []
    for path in [*paths[:WARM_UP_COUNT], *paths]:
        start_time = time.perf_counter()
        predict(path)
        milliseconds.append(1000 * (time.perf_counter() - start_time))
    middle, high = np.percentile(milliseconds[WARM_UP_COUNT:], [50, 90])
    print(f"{title}: median {middle:.1f} ms, 90th percentile {high:.1f} ms", flush=True)


def print_process_time(title: str, run_count: int, *command: object, **environment: str) -> None:
    seconds = [time_command(*command, **environment) for _ in range(run_count)]
    print(f"{title}: median {median(seconds):.2f} s, maximum {max(seconds):.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as directory:
        photo_sets = list_photo_sets(arguments.data, Path(directory))
        photo = photo_sets["CelebA, 178x218"][0]
        command = [*MIDFACE, "predict", MODEL, photo]
        print_process_time("Command, empty cache", 1, *command, XDG_CACHE_HOME=directory)
        print_process_time("Command", PROCESS_COUNT, *command, XDG_CACHE_HOME=directory)
        script = [sys.executable, "-c", MIDFACE_SCRIPT, photo]
        print_process_time("Python script", PROCESS_COUNT, *script, XDG_CACHE_HOME=directory)

        import midface

        predictor = midface.Predictor(MODEL, device="cpu")
        for name, paths in photo_sets.items():
            print_latency(f"Predictor, {name}", predictor.predict, paths)
        if arguments.no_peer:
            return
        script_prefix = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); "
        script = [sys.executable, "-c", script_prefix + PYFACER_SCRIPT, photo]
        print_process_time("pyfacer script", 3, *script)
        pyfacer = create_pyfacer()
        for name, paths in photo_sets.items():
            print_latency(f"pyfacer, {name}", pyfacer, paths[:PYFACER_PHOTO_COUNT])


if __name__ == "__main__":
    main()
