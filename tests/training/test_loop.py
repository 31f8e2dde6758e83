from types import SimpleNamespace

import numpy as np
import pytest
import torch

from midface.training.classifier import Classifier
from midface.training.loop import FaceCrops, Trainer
from midface.training.schedule import Hyperparameters
from midface.vision.backbones import mobilefacenet, nn1


def load_small_nn1():
    return nn1.load_backbone(None, widths=[4] * 6)


def load_mobilefacenet():
    return mobilefacenet.load_backbone(None)


def create_faces(backbone):
    """Return eight crops of two people who differ in colour."""
    person_indices = np.arange(8) % 2
    shape = 8, backbone.crop.height + 8, backbone.crop.width + 8, 3
    noise = np.random.default_rng(0).integers(0, 100, shape)
    colours = 150 * np.eye(3, dtype=int)[person_indices, None, None]
    return FaceCrops((noise + colours).astype(np.uint8), person_indices)


def create_trainer(backbone, epochs, *, batch_norm):
    torch.manual_seed(0)
    model = Classifier(backbone, 2, batch_norm=batch_norm)
    hyperparameters = Hyperparameters(
        learning_rate=0.015, batch_size=4, patience=2, epochs=epochs, minutes=None, seed=0
    )
    return Trainer(model, hyperparameters, 8, torch.device("cpu"))


@pytest.fixture(scope="module")
def completed_run():
    """Four epochs of the paper's network, with the checkpoint after each step."""
    torch.manual_seed(0)
    backbone = load_small_nn1()
    trainer = create_trainer(backbone, 4, batch_norm=False)
    faces = create_faces(backbone)
    checkpoints = []
    trainer.train_to_completion(
        faces, faces, lambda *_: checkpoints.append(trainer.serialize_checkpoint())
    )
    return SimpleNamespace(backbone=backbone, trainer=trainer, faces=faces, checkpoints=checkpoints)


def test_training_reduces_the_validation_loss(completed_run):
    assert completed_run.trainer.progress.epochs[-1].val_loss < 0.6  # Chance is log(2) = 0.69.


def test_resumed_run_ends_with_the_weights_of_an_uninterrupted_run(completed_run):
    trainer = create_trainer(completed_run.backbone, 4, batch_norm=False)
    trainer.restore_checkpoint(completed_run.checkpoints[2])  # The middle of the second epoch.
    trainer.train_to_completion(completed_run.faces, completed_run.faces, lambda *_: None)
    expected = completed_run.trainer.model.export_backbone_weights()
    torch.testing.assert_close(trainer.model.export_backbone_weights(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("load_backbone", [load_small_nn1, load_mobilefacenet])
@pytest.mark.slow
def test_exported_weights_reproduce_the_trained_network(load_backbone):
    backbone = load_backbone()
    trainer = create_trainer(backbone, 1, batch_norm=True)
    faces = create_faces(backbone)
    trainer.train_to_completion(faces, faces, lambda *_: None)
    inputs = torch.randn(2, 3, backbone.crop.height, backbone.crop.width)
    untrained_output = backbone.network(inputs)[-1]
    backbone.network.load_state_dict(trainer.model.export_backbone_weights())
    actual = backbone.network(inputs)[-1]
    assert torch.allclose(actual, trainer.model.network.eval()(inputs)[-1], atol=1e-4)
    assert not torch.allclose(actual, untrained_output)
