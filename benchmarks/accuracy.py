"""Print every accuracy figure in the docs as Markdown tables, and write the README's chart.

    python benchmarks/accuracy.py --data DIR

Each experiment is a store under --runs, so a second call recomputes only what has changed.
"""

import argparse
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import machine
import numpy as np
import polars as pl

import midface
from midface.api.progress import TerminalReporter
from midface.probes.intervals import Estimate, average_statistics, compute_proportion, get_estimate
from midface.probes.metric_intervals import estimate_gain
from midface.probes.metrics import average_defined
from midface.report.evaluation import ModelEvaluation
from midface.report.scores import DatasetScores
from midface.store.manifest import DatasetEntry
from midface.workflow.run import run_job
from midface.workflow.scope import Scope

ROOT = Path(__file__).parent.parent
PAPER_JOBS = ("lfwa-paper", "celeba-paper")
SHIPPED_JOBS = ("lfwa", "celeba", *PAPER_JOBS, "lfwa-accurate", "celeba-accurate")
METRICS = ("accuracy", "balanced_accuracy", "f1")
LABEL_COUNTS = (10_000, 1000, 100)
VECTOR_LAYERS = ("linear7", "embedding")
TRAINING_SETTINGS = {
    "images": "celeba/img_align_celeba",
    "identities": "celeba/identity_CelebA.txt",
    "splits": "celeba/list_eval_partition.txt",
    "people": 1000,
    "batch_size": 32,
    "batch_norm": True,
    "minutes": 45.0,
}

type Cell = str | float | None


class Experiments:
    """Runs experiments on `data_directory`, with their stores in `runs_directory`."""

    def __init__(
        self, data_directory: str, runs_directory: Path, cpu_count: int | None, job_names: list[str]
    ) -> None:
        self.job_names = job_names
        self.data_directory = data_directory
        self.runs_directory = runs_directory.resolve()
        self.resources = {"cpus": cpu_count}
        self.pairs_path = f"{data_directory}/lfw/pairs.txt"

    def run_variant(self, job_name: str, variant: str = "", **overrides: Any) -> midface.Store:
        """Run a shipped job, or a `variant` with `overrides` that reuses its faces and features."""
        store_path = self.runs_directory / (f"{job_name}-{variant}" if variant else job_name)
        base_name = job_name if variant else job_name.partition("-")[0]
        if base_name != store_path.name and not store_path.exists():
            # A store replaces its files instead of modifying them, so hard links are safe.
            base_store = self.run_variant(base_name)
            shutil.copytree(base_store.location.url, store_path, copy_function=os.link)
        job_path = ROOT / f"jobs/{job_name}.toml"
        job = midface.load_job(job_path, data=self.data_directory, store=str(store_path))
        job = midface.Job.parse(job.model_dump() | overrides | {"resources": self.resources})
        run_job(job, Scope(prune=True), TerminalReporter())  # A variant may have fewer labels.
        return midface.open(store_path)

    def compare_fusion(self) -> None:
        rows = []
        for job_name in self.job_names:
            store = self.run_variant(job_name)
            rows.append(
                [
                    job_name,
                    format_accuracy(store, model="fused"),
                    format_accuracy(store),
                    get_entry(store).default_model,
                    f"{compute_mean_calibration_error(store, 'fused'):.3f}",
                ]
            )
        print_table(["Job", "Fused", "Best layers", "Default", "Calibration error"], *rows)

    def compare_extraction_speeds(self) -> None:
        """This is the only part that needs an idle machine."""
        rows = []
        for job_name in self.job_names:
            job = self.run_variant(job_name).manifest.job
            scope = Scope("extract", split=["test"], force=True)
            (stage_log,) = run_job(job, scope, TerminalReporter()).stage_logs
            start_time = min(result.start_time for result in stage_log.results)
            end_time = max(result.end_time for result in stage_log.results)
            face_count = sum(result.computed_count for result in stage_log.results)
            rows.append([job_name, f"{face_count / (end_time - start_time):.0f}"])
        print_table(["Job", "Faces/s"], *rows)

    def compare_objectives(self) -> None:
        rows = []
        for objective in METRICS:
            variant = "" if objective == "accuracy" else objective
            store = self.run_variant("celeba-paper", variant, fit={"objective": objective})
            for model in ("best", "fused"):
                choices = get_entry(store).get_choices(model).values()
                means = [
                    average_defined(getattr(choice.test, metric) for choice in choices)
                    for metric in METRICS
                ]
                calibration_error = compute_mean_calibration_error(store, model)
                rows.append([objective, model, *means, f"{calibration_error:.3f}"])
        print_table(["Objective", "Model", *METRICS, "Calibration error"], *rows)

    def compare_label_counts(self) -> None:
        """Label only a random sample of the training faces, with no val split."""
        rows = []
        for job_name in self.job_names:
            full_store = self.run_variant(job_name)
            ((dataset, settings),) = full_store.manifest.job.datasets.items()
            labels = full_store.labels().drop("dataset").collect().sort("image_id")
            train_labels = labels.filter(split="train").sample(fraction=1, shuffle=True, seed=0)
            test_labels = labels.filter(split="test")
            cells = []
            for label_count in LABEL_COUNTS:
                if label_count > train_labels.height:
                    cells.append("")
                    continue
                labels_path = self.runs_directory / f"{dataset}-{label_count}.parquet"
                pl.concat([train_labels.head(label_count), test_labels]).write_parquet(labels_path)
                overrides = {"labels": str(labels_path), "splits": None}
                datasets = {dataset: settings.model_dump() | overrides}
                store = self.run_variant(job_name, "few", datasets=datasets)
                cells.append(format_accuracy_with_skipped(store))
            shutil.rmtree(self.runs_directory / f"{job_name}-few")
            rows.append([job_name, *reversed(cells)])
        print_table(["Labelled faces", *(f"{count:,}" for count in reversed(LABEL_COUNTS))], *rows)

    def summarize_paper_jobs(self) -> None:
        stores = [self.run_variant(job_name) for job_name in PAPER_JOBS]
        entries = [get_entry(store) for store in stores]
        layer_rows = [
            [summaries[0].layer, *(summary.mean_test_accuracy for summary in summaries)]
            for summaries in zip(*(entry.layers for entry in entries), strict=True)
        ]
        calibration_errors = [compute_mean_calibration_error(store, "best") for store in stores]
        vector_counts = [count_selections(store, *VECTOR_LAYERS) for store in stores]
        print_table(
            ["The paper's method", *PAPER_JOBS],
            ["Each attribute's best layer", *map(format_accuracy, stores)],
            *layer_rows,
            ["Majority guess", *(entry.mean_test_majority_accuracy for entry in entries)],
            ["Calibration error", *(f"{error:.4f}" for error in calibration_errors)],
            ["Images with no face", *(str(sum(entry.failures.values())) for entry in entries)],
            ["Best layer is a vector", *map(str, vector_counts)],
            ["Mouth_Slightly_Open: best minus last", *map(compute_mouth_gap, stores)],
        )
        verification_rows = [
            [layer, self.verify_layer(stores[0], layer)]
            for layer in ("block8", "conv2", "embedding")
        ]
        print_table(["Verification", "lfw"], *verification_rows)
        html = Path(stores[0].location.url, "report.html").read_text()
        chart = re.search(r'<svg [^>]*"Mean accuracy \(%\) by layer".*?</svg>', html, re.S)
        assert chart, "report.html has no chart of the accuracy by layer"
        (ROOT / "docs/layers.svg").write_text(f"{chart[0]}\n")

    def compare_selection_rules(self) -> None:
        stores = [
            self.run_variant(job_name, "rule", fit={"selection": "training", "C": [1]})
            for job_name in PAPER_JOBS
        ]
        gains = [
            format_gain(store, self.run_variant(job_name))
            for store, job_name in zip(stores, PAPER_JOBS, strict=True)
        ]
        widest_counts = [count_selections(store, "conv2") for store in stores]
        print_table(
            ["Selection", *PAPER_JOBS],
            ["The paper's rule", *map(format_accuracy, stores)],
            ["Minus the default", *gains],
            ["Attributes on the widest layer", *map(str, widest_counts)],
        )

    def compare_grid_rows(self) -> None:
        rows = []
        backbones = {"face": {"preset": "paper", "layers": ["conv2"]}}
        for job_name in PAPER_JOBS:
            full_store = self.run_variant(job_name, "conv2", backbones=backbones)
            condensed_store = self.run_variant(
                job_name, "condensed", backbones=backbones, fit={"rows": ["upper", "lower"]}
            )
            entry = get_entry(condensed_store)
            selected_rows = [
                entry.attributes[name].rows for name in ("Arched_Eyebrows", "Wearing_Necktie")
            ]
            rows.append(
                [
                    job_name,
                    format_accuracy(full_store),
                    format_accuracy(condensed_store),
                    format_gain(condensed_store, full_store),
                    ", ".join(selected_rows),
                ]
            )
            print(entry.format_row_savings())
        print_table(["conv2", "3x3", "Two rows", "Difference", "Eyebrows, necktie"], *rows)

    def compare_crop_sizes(self) -> None:
        settings = {"preset": "paper", "layers": ["block4", "block5", "block8"]}
        small = self.run_variant("celeba-paper", "112", backbones={"face": settings})
        large = self.run_variant(
            "celeba-paper", "224", backbones={"double": settings | {"size": 224}}
        )
        stores = [small, large]
        attribute = "Bags_Under_Eyes"
        accuracies = [format_accuracy(store, attribute) for store in stores]
        print_table(
            ["CelebA", "112", "224", "Difference"],
            [attribute, *accuracies, format_gain(large, small, attribute)],
            ["Its layer", *(get_entry(store).attributes[attribute].layer for store in stores), ""],
            ["All 40", *map(format_accuracy, stores), format_gain(large, small)],
        )

    def run_untrained_nn1(self) -> midface.Store:
        backbones = {"nn1": {"network": "nn1", "preset": "paper", "weights": "random"}}
        return self.run_variant("lfwa-paper", "untrained", backbones=backbones)

    def compare_nn1_training(self) -> None:
        settings = {
            "store": str(self.runs_directory / "nn1-training"),
            "train": TRAINING_SETTINGS,
            "resources": {"cpus": 1},
        }
        weights = midface.train(midface.Job.parse(settings).resolve_paths(self.data_directory))
        backbones = {"nn1": {"network": "nn1", "preset": "paper", "weights": weights}}
        trained_store = self.run_variant("lfwa-paper", "nn1", backbones=backbones)
        untrained_store = self.run_untrained_nn1()
        stores = [untrained_store, trained_store]
        rows = [
            [
                untrained.layer,
                untrained.mean_test_accuracy,
                trained.mean_test_accuracy,
                *(self.verify_layer(store, untrained.layer) for store in stores),
            ]
            for untrained, trained in zip(
                get_entry(untrained_store).layers, get_entry(trained_store).layers, strict=True
            )
        ]
        print_table(
            ["nn1", "LFWA untrained", "LFWA trained", "LFW untrained", "LFW trained"],
            ["Each attribute's best layer", *map(format_accuracy, stores), "", ""],
            *rows,
        )
        print("Trained minus untrained, on LFWA:", format_gain(trained_store, untrained_store))

    def verify_layer(self, store: midface.Store, layer: str) -> str:
        """Return the LFW verification accuracy of `layer` and its standard error, in percent."""
        result = midface.verify(store, self.pairs_path, layer=layer)
        return f"{100 * result.accuracy:.2f} ± {100 * result.standard_error:.2f}"


DEFAULT_PARTS = {
    "shipped": Experiments.summarize_paper_jobs,
    "fused": Experiments.compare_fusion,
    "speeds": Experiments.compare_extraction_speeds,
    "objectives": Experiments.compare_objectives,
    "labels": Experiments.compare_label_counts,
    "rule": Experiments.compare_selection_rules,
    "condensed": Experiments.compare_grid_rows,
    "larger": Experiments.compare_crop_sizes,
    "nn1": Experiments.compare_nn1_training,
}
PARTS = DEFAULT_PARTS | {"untrained": Experiments.run_untrained_nn1}


def get_entry(store: midface.Store) -> DatasetEntry:
    """Return the manifest entry of the only dataset of `store`."""
    (entry,) = store.manifest.datasets.values()
    return entry


def evaluate_model(store: midface.Store, model: str) -> ModelEvaluation:
    ((dataset, entry),) = store.manifest.datasets.items()
    return DatasetScores(store, dataset, entry).evaluations[model]


def compute_mean_calibration_error(store: midface.Store, model: str) -> float | None:
    estimate = evaluate_model(store, model).estimate_score("calibration_error")
    return estimate.value if estimate else None


def format_interval(estimate: Estimate | None, number_format: str = ".2f") -> str:
    """Format `estimate` and its interval, in percent."""
    assert estimate, "No test image has a label"
    value, low, high = (
        format(100 * fraction, number_format)
        for fraction in (estimate.value, *estimate.round_bounds(4))
    )
    return f"{value} ({low} to {high})"


def format_accuracy(store: midface.Store, attribute: str | None = None, model: str = "best") -> str:
    attributes = [attribute] if attribute else None
    return format_interval(evaluate_model(store, model).estimate_score("accuracy", attributes))


def format_accuracy_with_skipped(store: midface.Store) -> str:
    """Format the default model's accuracy. A skipped attribute is scored as its majority guess."""
    entry = get_entry(store)
    evaluation = evaluate_model(store, entry.default_model)
    skipped = list(entry.skipped)
    outcomes = list(evaluation.outcomes.values())
    terms = [attribute.compute_metric("accuracy") for attribute in outcomes]
    if skipped:
        priors = store.labels(split="train").select(skipped).mean().collect().to_numpy()
        is_correct = (evaluation.labels[skipped].to_numpy() == (priors >= 0.5)).T
        terms += [
            compute_proportion(outcomes[0].clusters, row, np.ones_like(row)) for row in is_correct
        ]
    interval = format_interval(get_estimate(average_statistics(terms)))
    return f"{interval}, {len(skipped)} skipped, {entry.default_model}"


def format_gain(store: midface.Store, baseline: midface.Store, attribute: str | None = None) -> str:
    """Format the accuracy of `store` minus that of `baseline`, which has the same test images."""
    outcomes, baselines = (evaluate_model(source, "best").outcomes for source in (store, baseline))
    names = [attribute] if attribute else list(outcomes)
    gain = estimate_gain(
        [outcomes[name] for name in names], [baselines[name].is_correct for name in names]
    )
    return format_interval(gain, "+.2f")


def count_selections(store: midface.Store, *layers: str) -> int:
    """Return the number of attributes whose selected layer is one of `layers`."""
    return sum(choice.layer in layers for choice in get_entry(store).attributes.values())


def compute_mouth_gap(store: midface.Store) -> float:
    """Return Mouth_Slightly_Open's test accuracy on its selected layer minus that on the last."""
    results = store.results().filter(attribute="Mouth_Slightly_Open").collect()
    embedding = results.filter("best_of_layer", pl.col("layer") == "embedding")
    return results.filter("chosen")["test_accuracy"].item() - embedding["test_accuracy"].item()


def format_cell(cell: Cell) -> str:
    """Return a string unchanged, and a fraction in percent."""
    assert cell is not None, "A metric is undefined"
    return cell if isinstance(cell, str) else f"{100 * cell:.2f}"


def print_table(header: list[str], *rows: Iterable[Cell]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(format_cell, row)), "|")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--runs", type=Path, default=ROOT / "runs")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(DEFAULT_PARTS))
    parser.add_argument(
        "--jobs",
        nargs="+",
        choices=SHIPPED_JOBS,
        default=SHIPPED_JOBS,
        help="of fused, speeds and labels",
    )
    parser.add_argument("--cpus", type=int)
    arguments = parser.parse_args()
    print(machine.describe_machine())
    experiments = Experiments(
        os.path.abspath(arguments.data), arguments.runs, arguments.cpus, arguments.jobs
    )
    for part in arguments.only:
        PARTS[part](experiments)


if __name__ == "__main__":
    main()
