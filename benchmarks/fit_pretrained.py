"""Regenerate the model `pretrained:celeba`, and print its scores as a Markdown table.

    python benchmarks/fit_pretrained.py --data DIR

This runs jobs/celeba-pretrained.toml, which fits a probe on each layer. It then fits SVMs on all
of the layers together, and blends them with those probes. The result is written into the package.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from statistics import fmean

import machine
import numpy as np
import polars as pl

import midface
from midface.annotations.cells import encode_signs
from midface.models.model import MODEL_FILE, LayerKey, Model, ModelCard, create_attribute_probe
from midface.models.pretrained import PRETRAINED_DIRECTORY
from midface.probes.attribute_labels import BinaryLabels
from midface.probes.fitting import fit_probes
from midface.probes.fusion import fit_blend
from midface.probes.linear_models import LinearModelBatch, LogisticModel
from midface.probes.matrix import StandardizedMatrix
from midface.probes.metrics import Scores, compute_majority_probability, compute_scores
from midface.probes.probe import BinaryProbe
from midface.store import layout, parts
from midface.store.probe_rows import parse_probes

DATASET = "celeba"
JOB_FILE = machine.JOBS / "celeba-pretrained.toml"
TERMS = "For non-commercial research only, under the terms of CelebA and CASIA-WebFace."
OFFICIAL_TRAIN_COUNT, OFFICIAL_TEST_COUNT = 162_770, 19_962
MAX_FILE_BYTES = 8_000_000
ROWS_PER_BLOCK = 1000


def read_layer_probes(store: midface.Store, layer: LayerKey, attribute: str) -> list[BinaryProbe]:
    path = layout.get_probe_path(layout.get_probes_directory(DATASET, "binary"), *layer, attribute)
    return parse_probes(parts.read_part_if_valid(store.location, path).table, "binary")


def read_split(
    store: midface.Store, layers: list[LayerKey], split: str
) -> tuple[list[np.ndarray], pl.DataFrame]:
    """Return the features of each of `layers`, and the labels of the same faces."""
    matrices = [
        store.matrix(layer, backbone=backbone, split=split, labels=True)
        for backbone, layer in layers
    ]
    rows = matrices[0].rows
    assert all(matrix.rows["image_id"].equals(rows["image_id"]) for matrix in matrices)
    return [matrix.features for matrix in matrices], rows


def concatenate_layers(matrices: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for block in batched(range(len(matrices[0])), ROWS_PER_BLOCK):
        rows = np.array(block)
        yield rows, np.hstack([matrix[rows] for matrix in matrices])


def fit_joint_probes(
    store: midface.Store, layers: list[LayerKey], priors: dict[str, float]
) -> dict[str, list[BinaryProbe]]:
    """Return each attribute's probes on the concatenation of `layers`, one for each C."""
    train, train_rows = read_split(store, layers, "train")
    val, val_rows = read_split(store, layers, "val")
    labels = [
        BinaryLabels(encode_signs(train_rows[name]), encode_signs(val_rows[name]), (), prior)
        for name, prior in priors.items()
    ]
    shape = train_rows.height, sum(matrix.shape[1] for matrix in train)
    matrix = StandardizedMatrix(concatenate_layers(train), shape)
    folds = np.zeros(train_rows.height, np.int8)
    paths = fit_probes(matrix, concatenate_layers(val), folds, labels, store.manifest.job.fit.C)
    return dict(zip(priors, paths, strict=True))


def blend_probes(
    joint_probes: list[BinaryProbe], layer_probes: dict[LayerKey, list[BinaryProbe]]
) -> tuple[LogisticModel, Scores]:
    """Return the blend of one attribute's probes, and its cross-validated scores on val."""
    ends = np.cumsum([len(path[0].weights) for path in layer_probes.values()])
    members = joint_probes + [
        replace(probe, weights=np.pad(probe.weights, (end - len(probe.weights), ends[-1] - end)))
        for end, path in zip(ends, layer_probes.values(), strict=True)
        for probe in path
    ]
    blend = fit_blend(members, "accuracy")
    weights = np.split(blend.weights @ [probe.weights for probe in members], ends[:-1])
    offset = blend.offset + blend.weights @ [probe.bias for probe in members]
    layer_weights = dict(zip(layer_probes, weights, strict=True))
    return LogisticModel(layer_weights, float(offset), blend.threshold), blend.val


def fit_model(store: midface.Store) -> Model:
    """Return the model, which reads no test row."""
    predictor = midface.Predictor(store.location.url, model="fused")
    layers = predictor.model.list_layers()
    attributes, val_scores = {}, []
    for name, joint_probes in fit_joint_probes(store, layers, predictor.priors).items():
        layer_probes = {layer: read_layer_probes(store, layer, name) for layer in layers}
        model, scores = blend_probes(joint_probes, layer_probes)
        attributes[name] = create_attribute_probe(model)
        val_scores.append(scores)
    print(
        f"Val: accuracy {fmean(scores.accuracy for scores in val_scores):.2%}, "
        f"average precision {fmean(scores.average_precision for scores in val_scores):.2%}"
    )
    return predictor.model.model_copy(update={"attributes": attributes, "priors": predictor.priors})


def score_test_split(store: midface.Store, model: Model) -> dict[str, Scores]:
    """Score `model` as a run does: an image with no usable face gets the majority guess."""
    layers = model.list_layers()
    matrices, rows = read_split(store, layers, "test")
    faceless = store.labels(split="test").collect().join(rows, on="image_id", how="anti")
    batch = LinearModelBatch([probe.to_linear_model() for probe in model.attributes.values()])
    predictions = batch(dict(zip(layers, matrices, strict=True)).__getitem__, rows.height)
    scores = {}
    for (name, probe), probabilities in zip(model.attributes.items(), predictions, strict=True):
        prior = model.priors[name]
        guesses = np.full(
            faceless.height, compute_majority_probability(prior, probe.threshold), np.float32
        )
        labels = encode_signs(pl.concat([rows[name], faceless[name]]))
        scores[name] = compute_scores(
            np.append(probabilities, guesses), labels, probe.threshold, prior
        )
    return scores


def create_card(store: midface.Store, model: Model) -> ModelCard:
    image_counts = store.manifest.datasets[DATASET].images
    train_count, test_count = image_counts["train"], image_counts["test"]
    extent = "all" if train_count == OFFICIAL_TRAIN_COUNT else "a subset"
    return ModelCard(
        name=f"pretrained:{DATASET}",
        terms=TERMS,
        data=(
            f"Fitted on {extent} of CelebA ({train_count:,} of {OFFICIAL_TRAIN_COUNT:,} train "
            f"images), and tested on {test_count:,} of its {OFFICIAL_TEST_COUNT:,} test images."
        ),
        test_scores=score_test_split(store, model),
    )


def print_scores(card: ModelCard) -> None:
    print("| Attribute | Accuracy | Majority guess | Balanced accuracy | Average precision |")
    print("|---|---|---|---|---|")
    for name, scores in card.test_scores.items():
        values = (
            scores.accuracy,
            scores.majority_accuracy,
            scores.balanced_accuracy,
            scores.average_precision,
        )
        print(f"| `{name}` | {' | '.join(f'{100 * value:.1f}' for value in values)} |")
    print(f"Mean test accuracy: {card.mean_test_accuracy:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--store", help="Default: the job's.")
    job = midface.load_job(JOB_FILE, **vars(parser.parse_args()))
    midface.run(job)
    store = midface.open(job.store)
    model = fit_model(store)
    card = create_card(store, model)
    content = model.model_copy(update={"card": card}).model_dump_json().encode()
    assert len(content) < MAX_FILE_BYTES, f"the model has {len(content):,} bytes"
    output_file = PRETRAINED_DIRECTORY / DATASET / MODEL_FILE
    output_file.write_bytes(content)
    print(f"Wrote {len(content):,} bytes to {output_file}")
    print_scores(card)


if __name__ == "__main__":
    main()
