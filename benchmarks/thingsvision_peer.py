"""Run thingsvision for extraction.py. Its pinned dependencies need a separate environment.

It prints its faces per second on one core, at its best batch size.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from thingsvision import get_extractor_from_model

sys.path.append(str(Path(__file__).parent.parent / "pipeline"))
from midface.vision.alignment import create_patch
from midface.vision.backbones import mobilefacenet
from midface.vision.pooling import pool_feature_maps

BATCH_SIZES = (2, 4, 8)

weights_path, rows_path, output_directory = map(Path, sys.argv[1:])
output_directory.mkdir(exist_ok=True)
rows = json.loads(rows_path.read_text())
backbone = mobilefacenet.load_backbone(weights_path)
module_names = {
    layer.name: layer.name.replace("block", "blocks.").replace("embedding", "linear1")
    for layer in backbone.layers
}
torch.set_num_threads(1)
extractor = get_extractor_from_model(model=backbone.network, device="cpu", backend="pt")


def measure_rate(batch_size: int) -> float:
    """Write one NumPy file for each layer, and return the faces per second."""
    start_time = time.perf_counter()
    batches = []
    with extractor.batch_extraction(
        module_names=[*module_names.values()], output_type="tensor"
    ) as extraction:
        for start in range(0, len(rows), batch_size):
            crops = [
                create_patch(Image.open(row["path"]), row["landmarks"], backbone.crop).warp()
                for row in rows[start : start + batch_size]
            ]
            inputs = (torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) - 127.5) / 128
            outputs = extraction.extract_batch(
                torch.cat([inputs, inputs.flip(3)]), flatten_acts=False
            )
            batches.append(
                {
                    module_name: sum(pool_feature_maps(feature_maps).flatten(1).chunk(2)) / 2
                    for module_name, feature_maps in outputs.items()
                }
            )
    for layer, module_name in module_names.items():
        features = torch.cat([batch[module_name] for batch in batches])
        np.save(output_directory / layer, features.numpy())
    return len(rows) / (time.perf_counter() - start_time)


print(max(map(measure_rate, BATCH_SIZES)))
