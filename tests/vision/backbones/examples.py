"""Small networks in each family's format, and crops to run them on."""

import json
import warnings

import numpy as np
import torch
from torch import nn

from midface.demo.drawings import draw_face
from midface.vision.alignment import create_patch


def draw_crops(backbone):
    faces = [draw_face(np.random.default_rng(seed)) for seed in range(3)]
    return np.stack(
        [create_patch(face.image, face.landmarks, backbone.crop).warp() for face in faces]
    )


def create_small_module():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(inplace=True)),
        nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU(inplace=True)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 5),
    )


def export_to_onnx(module, path, height=112, width=112):
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(1, 3, height, width)
        torch.onnx.export(module.eval(), (example,), path, external_data=False, verbose=False)
    return path


def move_weights_to_external_file(onnx_path):
    import onnx

    model = onnx.load(onnx_path)
    (onnx_path.parent / "weights").unlink(missing_ok=True)
    onnx.save(model, onnx_path, save_as_external_data=True, location="weights", size_threshold=0)


def save_transformers_model(architecture, directory):
    """Save a small model to `directory`, and return its vision encoder."""
    import transformers as hf

    vit = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 16}
    stages = {"hidden_sizes": [8, 16], "depths": [1, 1]}
    factories = {
        "dinov2": lambda: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**vit)),
        "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**vit, intermediate_size=8)),
        "clip": lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=vit, text_config=vit)),
        "resnet": lambda: hf.ResNetModel(hf.ResNetConfig(**stages)),
        "swin": lambda: hf.SwinModel(hf.SwinConfig(embed_dim=6, depths=[1, 1], num_heads=[1, 2])),
        "deit": lambda: hf.DeiTModel(hf.DeiTConfig(**vit)),
        "beit": lambda: hf.BeitModel(hf.BeitConfig(**vit)),
        "ijepa": lambda: hf.IJepaModel(hf.IJepaConfig(**vit)),
        "dinov3": lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**vit, num_register_tokens=4)),
        "siglip": lambda: hf.SiglipVisionModel(hf.SiglipVisionConfig(**vit)),
        "regnet": lambda: hf.RegNetModel(hf.RegNetConfig(**stages, groups_width=4)),
        "convnext": lambda: hf.ConvNextModel(hf.ConvNextConfig(**stages, num_stages=2)),
        "bert": lambda: hf.BertModel(hf.BertConfig(**vit)),
    }
    model = factories[architecture]().eval()
    model.save_pretrained(directory)
    preprocessor_config = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.25] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    if architecture == "dinov3":  # Its `base_model` lacks the patch embedding.
        return model
    return getattr(model, "vision_model", model.base_model)
