"""Compare `midface extract` on LFW with the least that it could take, and with an eager loop.

    python benchmarks/one_pass.py --data DIR

The first comparison includes detection, and starts once every actor is running. Its limit is the
sum of decoding and of the detector's and the backbone's bare forward passes, on every core.

The second uses given landmarks, and includes midface's start-up with an empty cache. The loop runs
the backbone in eager float32 on crops that are already in memory, in a process on each core, and
writes nothing. On a CPU that has more than AVX2, set ONEDNN_MAX_CPU_ISA=AVX2, OV_CPU_MAX_ISA=AVX2
and ATEN_CPU_CAPABILITY=avx2.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import machine
import numpy as np
import simplejpeg
import torch
from extraction import convert_bare_network, create_dataset, get_steady_rate

import midface
from midface.config.job import AlignSettings, BackboneSettings
from midface.config.presets import apply_preset
from midface.execution.progress import ProgressReporter
from midface.models.backbones import load_backbone
from midface.models.detectors import load_detector
from midface.vision.backbones.base import Backbone
from midface.vision.decoding import DecodedImage
from midface.vision.engines.openvino_engine import compile_for_cpu, cpu_has_bfloat16
from midface.vision.features import compute_cosines
from midface.vision.pooled_layers import PooledLayers
from midface.workflow.run import run_job
from midface.workflow.scope import Scope

DETECTOR_INPUT_SHAPE = (1, 256, 256, 3)
EAGER_BATCH_SIZES = (1, 2, 4, 8, 16)
STEP_SECONDS = 3


def load_default_backbone() -> Backbone:
    return load_backbone(apply_preset(BackboneSettings())).backbone


def measure_call_rate(function: Callable[[], object]) -> float:
    function()
    start_time, call_count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start_time) < STEP_SECONDS:
        function()
        call_count += 1
    return call_count / seconds


def measure_limit(paths: list[str]) -> float:
    """Return the images per second of the three bare steps, each timed alone on every core."""
    detector = load_detector(AlignSettings()).network.coarse.get_graph().read_model()
    detector.reshape(list(DETECTOR_INPUT_SHAPE))
    files = cycle([Path(path).read_bytes() for path in paths[:500]])
    steps = [[lambda: simplejpeg.decode_jpeg(next(files))] * machine.count_cores()]
    for model in (detector, convert_bare_network(load_default_backbone(), 1)):
        requests = [compile_for_cpu(model, bfloat16=cpu_has_bfloat16()) for _ in steps[0]]
        for request in requests:
            tensor = request.get_input_tensor()
            tensor.data[:] = np.random.randint(0, 3, tensor.shape)
            request.infer()  # The first inference must not be concurrent.
        steps.append([partial(request.infer, share_outputs=True) for request in requests])
    with ThreadPoolExecutor() as pool:
        return 1 / sum(1 / sum(pool.map(measure_call_rate, functions)) for functions in steps)


@torch.inference_mode()
def measure_eager_rates(crops: np.ndarray) -> list[float]:
    """Return one core's faces per second at each batch size."""
    torch.set_num_threads(1)
    module = PooledLayers(load_default_backbone()).eval()
    return [
        size * measure_call_rate(partial(module, torch.tensor(crops[:size])))
        for size in EAGER_BATCH_SIZES
    ]


def measure_eager_loop(crops: np.ndarray) -> float:
    with ProcessPoolExecutor(machine.count_cores(), get_context("spawn")) as pool:
        rates = list(pool.map(measure_eager_rates, [crops] * machine.count_cores()))
    return np.sum(rates, axis=0).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--faces", type=int, default=13_233)
    arguments = parser.parse_args()
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        rows = create_dataset(arguments.data, arguments.faces, directory, large=False)
        paths, images = [row["path"] for row in rows], str(directory / "images")

        settings = {"store": str(directory / "detected"), "datasets": {"lfw": {"images": images}}}
        limit_before = measure_limit(paths)
        stage_logs = run_job(
            midface.Job.parse(settings), Scope("extract"), ProgressReporter()
        ).stage_logs
        rate, limit = (
            get_steady_rate(stage_logs[0].results),
            fmean([limit_before, measure_limit(paths)]),
        )
        print(f"Photos to Parquet: {rate:.0f}/s; the limit {limit:.0f}/s; {rate / limit:.0%}")

        backbone = load_default_backbone()
        crops = np.stack(
            [
                DecodedImage(Path(row["path"]).read_bytes()).crop_face(
                    row["landmarks"], backbone.crop
                )
                for row in rows[: max(EAGER_BATCH_SIZES)]
            ]
        )
        store_path, landmarks = directory / "given", directory / "landmarks.txt"
        flags = "--images", images, "--landmarks", landmarks, "--store", store_path
        eager_before = measure_eager_loop(crops)
        seconds = machine.time_command(
            *machine.MIDFACE, "run", *flags, XDG_CACHE_HOME=str(directory / "cache")
        )
        rate, eager_rate = len(rows) / seconds, fmean([eager_before, measure_eager_loop(crops)])
        print(f"With start-up: {rate:.0f}/s; eager {eager_rate:.0f}/s; {rate / eager_rate:.2f}x")

        with torch.inference_mode():
            expected = PooledLayers(backbone).eval()(torch.tensor(crops[:1])).numpy()
        layers = (midface.open(store_path).features(layer.name) for layer in backbone.layers)
        actual = np.hstack(
            [
                layer.filter(image_id=rows[0]["image_id"]).collect()["feature"].to_numpy()
                for layer in layers
            ]
        )
        print(
            f"Cosine of a face's features to the loop's: {compute_cosines(actual, expected)[0]:.6f}"
        )


if __name__ == "__main__":
    main()
