"""Measure how many labels a `LabelingSession` saves, and how often its intervals hold.

    python benchmarks/labeling.py runs/celeba

The store must have CelebA's labels, which answer the queries. Each run labels a pool of train
faces, starts from 3 positives and 7 negatives, and is scored on the val split. Suggested and random
labels train the same model, and both get their threshold from an equally large estimation sample.
"""

import argparse

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, f1_score

import midface
from midface.labeling.acquisition import find_largest, select_informative_faces
from midface.labeling.face_components import read_face_components, select_dataset
from midface.labeling.learner import compute_logits
from midface.labeling.quality import select_threshold
from midface.labeling.sampling import draw_faces, mark_reserved_faces
from midface.labeling.state import LabelingState

POOL_SIZE, BATCH_SIZE, SAMPLE_SIZE = 20_000, 10, 150
LABEL_COUNTS = {"suggested": (200, 300, 500), "uncertain": (200, 500), "random": (500, 600, 2000)}
LABELS_SCHEMA = {"row": pl.Int64, "label": pl.Int32, "sampling": pl.String}


class Simulation:
    """One attribute's session, on the classes that `LabelingSession` wraps around its file."""

    def __init__(self, components, is_reserved, truth, generator):
        self.truth, self.generator = truth, generator
        self.state = LabelingState(components, is_reserved, pl.DataFrame([], LABELS_SCHEMA), None)
        for value, count in ((True, 3), (False, 7)):
            rows = generator.choice(np.flatnonzero(truth == value), count, replace=False)
            self.state = self.add_labels(dict.fromkeys(rows, "selected"))

    def add_labels(self, sampling_by_row):
        state = self.state
        rows = [(int(row), int(self.truth[row]), str(how)) for row, how in sampling_by_row.items()]
        labels = pl.concat([state.labels, pl.DataFrame(rows, LABELS_SCHEMA, orient="row")])
        return LabelingState(state.components, state.is_reserved, labels, None, state)

    def label_until(self, strategy, label_count):
        while missing_count := label_count - len(self.state.train_rows):
            state = self.state
            rows = np.flatnonzero(state.is_unlabelled & ~state.is_reserved)
            if strategy == "random":
                rows = self.generator.choice(rows, missing_count, replace=False)
            elif strategy == "uncertain":
                (logits,) = state.learner.compute_logits(state.components)
                rows = rows[find_largest(-np.abs(logits[rows]), BATCH_SIZE)]
            else:
                rows = select_informative_faces(
                    state.learner, state.components, rows, BATCH_SIZE, self.generator
                )
            self.state = self.add_labels(dict.fromkeys(rows, "suggested"))

    def draw_sample(self):
        """Return the state with a new estimation sample. The simulation does not keep it."""
        rows = np.flatnonzero(self.state.is_unlabelled & self.state.is_reserved)
        probabilities = self.state.probabilities[:, rows]
        return self.add_labels(draw_faces(rows, probabilities, SAMPLE_SIZE, 1, self.generator))


def score_state(state, pool_truth, val_components, val_truth):
    """Return the scores on val, and whether each interval covers its value among all pool faces."""
    (probabilities,) = state.probabilities
    is_predicted = probabilities >= select_threshold(probabilities)
    (val_logits,) = compute_logits(state.classifiers, val_components)
    scores = {
        "average_precision": average_precision_score(val_truth, val_logits),
        "f1": f1_score(val_truth, val_logits >= state.logits[0, is_predicted].min()),
    }
    if quality := state.estimate_quality(0):
        precision, recall = pool_truth[is_predicted].mean(), is_predicted[pool_truth].mean()
        scores["precision_covered"] = quality.precision.low <= precision <= quality.precision.high
        scores["recall_covered"] = quality.recall.low <= recall <= quality.recall.high
        scores["precision_width"] = quality.precision.high - quality.precision.low
    return scores | {"has_estimate": quality is not None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--strategies", nargs="+", default=list(LABEL_COUNTS))
    arguments = parser.parse_args()
    store = midface.open(arguments.store)
    faces, components = read_face_components(store, select_dataset(store, None), None)
    labels = faces.join(store.labels().collect(), on="image_id", how="left", maintain_order="left")
    train_rows, val_rows = (np.flatnonzero(labels["split"] == name) for name in ("train", "val"))
    results = []
    for seed in range(arguments.seeds):
        generator = np.random.default_rng(seed)
        pool_rows = generator.choice(train_rows, min(POOL_SIZE, len(train_rows)), replace=False)
        pool, is_reserved = components[pool_rows], mark_reserved_faces(faces["image_id"][pool_rows])
        for column in labels.select(pl.col(pl.Boolean)):
            truth = column.to_numpy()
            for strategy in arguments.strategies:
                simulation = Simulation(pool, is_reserved, truth[pool_rows], generator)
                for label_count in LABEL_COUNTS[strategy]:
                    simulation.label_until(strategy, label_count)
                    state = simulation.draw_sample()
                    scores = score_state(
                        state, truth[pool_rows], components[val_rows], truth[val_rows]
                    )
                    results.append({"strategy": strategy, "labels": label_count, **scores})
    means = pl.DataFrame(results).group_by("strategy", "labels", maintain_order=True).mean()
    with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=2, tbl_width_chars=160):
        print(means.with_columns(pl.col(pl.Float64) * 100))


if __name__ == "__main__":
    main()
