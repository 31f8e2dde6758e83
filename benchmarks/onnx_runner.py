"""Run an ONNX export on images, with only onnxruntime and Pillow. `onnx_export.py` calls this.

    python benchmarks/onnx_runner.py model.onnx < image_paths.txt

It prints a JSON object for each image, with the file's outputs and the seconds that it took.
"""

import json
import sys
import time
from importlib.util import find_spec

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def main() -> None:
    for package in ("midface", "torch", "ray", "onnx"):
        assert find_spec(package) is None, f"{package} is installed in this environment"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    names = [output.name for output in session.get_outputs()]
    for path in sys.stdin.read().splitlines():
        start_time = time.perf_counter()
        image = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        outputs = session.run(names, {"image": image})
        result = {"seconds": time.perf_counter() - start_time}
        print(
            json.dumps(
                result | {name: array.tolist() for name, array in zip(names, outputs, strict=True)}
            )
        )


if __name__ == "__main__":
    main()
