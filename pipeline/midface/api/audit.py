"""Rank a store's labels by how likely each is to be wrong."""

import os
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.api.audit_scores import (
    AuditTarget,
    LabelledFaces,
    create_target,
    read_labelled_faces,
    score_targets,
)
from midface.api.progress import TerminalReporter
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.io.storage_errors import translate_full_disk
from midface.io.text import normalize_unicode
from midface.probes.calibration import sigmoid
from midface.probes.label_noise import estimate_class_errors, estimate_value_errors
from midface.query.store import Store
from midface.report.outcomes import get_values
from midface.store.manifest import DatasetEntry, Manifest


@translate_full_disk()
def audit(
    store: Store | str | os.PathLike[str],
    attribute: str | Iterable[str] | None = None,
    *,
    dataset: str | None = None,
    progress: bool = True,
) -> pl.DataFrame:
    """Rank the labels of every split, from the most likely to be wrong to the least.

    Each face is scored by probes that were fitted without its person. This runs in the calling
    process, reads no image, and writes nothing.

    Args:
        store: A store whose run has finished, or its path or URL.
        attribute: One attribute or several. The default is all that have a probe.
        dataset: The dataset to audit. Needed only if several have labels.
        progress: Whether to show notes and progress on standard error.

    Returns:
        A row for each label, with `image_id`, `attribute`, `label`, `probability` and
        `error_score`. `probability` is that a yes/no attribute is present, or that of the labelled
        class, and is null for a number. `error_score` estimates the probability that the label is
        wrong. With `all_faces`, `face_index` follows `image_id`. If an attribute is categorical or
        numeric, `prediction` comes last. It and `label` are text if the attributes' kinds differ.

    Raises:
        InputError: The store has no such attribute or dataset, or too few labels.

    Example:
        >>> suspects = midface.audit("runs/celeba", "Eyeglasses")
        >>> suspects.filter(pl.col("error_score") > 0.5)
    """
    store = store if isinstance(store, Store) else Store(store)
    reporter = TerminalReporter() if progress else ProgressReporter()
    manifest = store.manifest
    dataset = select_dataset(manifest, dataset)
    entry = manifest.datasets[dataset]
    names = _select_attributes(entry, attribute, reporter)
    faces = read_labelled_faces(store, dataset, entry)
    if faces.unusable_count:
        reporter.print_note(f"Not audited: {faces.unusable_count:,} labelled rows with no face.")
    targets = _create_targets(faces, names, entry, reporter)
    probe_count = sum(len(target.c_by_layer) for target in targets)
    with reporter.show_progress("Audit", probe_count, "probes") as advance:
        frames = [_rank_labels(faces, *scored) for scored in score_targets(faces, targets, advance)]
    kinds = {target.choice.kind for target in targets}
    if len(kinds) > 1:
        frames = [frame.cast({"label": pl.String, "prediction": pl.String}) for frame in frames]
    # The log odds still order the scores that round to 1.
    ranking = pl.concat(frames).sort("error_score", descending=True, maintain_order=True)
    ranking = ranking.with_columns(error_score=sigmoid(ranking["error_score"].to_numpy()))
    return ranking.drop("prediction") if kinds == {"binary"} else ranking


def select_dataset(manifest: Manifest, dataset: str | None) -> str:
    """Return `dataset`, or the only one that has labels.

    Raises:
        InputError: `dataset` has no labels, or is None and there is not exactly one that has.
    """
    names = [
        name
        for name, settings in manifest.job.datasets.items()
        if settings.has_labels and name in manifest.datasets
    ]
    if not names:
        raise InputError("The store has no labels to audit. Run the job again with --labels.")
    if dataset is None and len(names) > 1:
        raise InputError(
            f"Several datasets have labels. Set `dataset` to one of: {', '.join(names)}."
        )
    if dataset is not None and dataset not in names:
        raise InputError.from_unknown_name("labelled dataset", dataset, names)
    return dataset or names[0]


def _select_attributes(
    entry: DatasetEntry, attribute: str | Iterable[str] | None, reporter: ProgressReporter
) -> list[str]:
    if attribute is None:
        for name, reason in entry.skipped.items():
            reporter.print_note(f"Not audited: {name} ({reason}).")
        return list(entry.attributes)
    names = [attribute] if isinstance(attribute, str) else attribute
    names = list(dict.fromkeys(map(normalize_unicode, names)))
    for name in names:
        if name in entry.skipped:
            raise InputError(f"{name!r} has no probe to audit it with: {entry.skipped[name]}.")
        if name not in entry.attributes:
            raise InputError.from_unknown_name("attribute", name, entry.attributes)
    return names


def _create_targets(
    faces: LabelledFaces, names: list[str], entry: DatasetEntry, reporter: ProgressReporter
) -> list[AuditTarget]:
    """Return the attributes among `names` that can be cross-validated."""
    if not names:
        raise InputError(f"Dataset {faces.dataset!r} has no attribute with a probe to audit.")
    if missing_names := [name for name in names if name not in faces.rows]:
        raise InputError(
            f"The stored labels lack {missing_names[0]!r}. Run `midface run` on the store."
        )
    results = faces.store.results(dataset=faces.dataset).filter("best_of_layer").collect()
    targets = []
    for name in names:
        target = create_target(faces, name, entry, results)
        is_labelled = ~np.isnan(target.values)
        if min(len(np.unique(values[is_labelled])) for values in (faces.folds, target.values)) < 2:
            reporter.print_note(f"Not audited: {name} (its labels have one value, or one fold).")
            continue
        if omitted_count := get_values(faces.rows, name).count() - int(is_labelled.sum()):
            reporter.print_note(
                f"Not audited: {omitted_count:,} labels of {name} whose classes have too few faces."
            )
        targets.append(target)
    if not targets:
        raise InputError(
            f"Too few people have labels of {', '.join(names)} to cross-validate them."
        )
    return targets


def _rank_labels(
    faces: LabelledFaces, target: AuditTarget, scores: NDArray[np.float32]
) -> pl.DataFrame:
    """Return the result's rows of one attribute, with log odds as `error_score`."""
    is_labelled = ~np.isnan(target.values)
    values, scores = target.values[is_labelled], scores[..., is_labelled]
    if target.choice.kind == "numeric":
        predictions = values.mean() + values.std() * scores.mean(axis=(0, 1), dtype=np.float64)
        error_logits = estimate_value_errors(predictions, values.astype(np.float64))
        label, prediction = pl.Series(values), pl.Series(predictions, dtype=pl.Float32)
        probability = pl.repeat(None, len(values), dtype=pl.Float64, eager=True)
    else:
        is_binary, indices = target.choice.kind == "binary", values.astype(np.int32)
        if is_binary:
            scores = np.concatenate([-scores, scores], axis=1)
        estimate = estimate_class_errors(scores, indices)
        error_logits = estimate.error_logits
        classes = pl.Series([False, True] if is_binary else target.choice.classes)
        label = classes.gather(indices)
        prediction = classes.gather(estimate.probabilities.argmax(axis=0))
        probability = pl.Series(
            estimate.probabilities[1 if is_binary else indices, np.arange(len(indices))]
        )
    return faces.keys.filter(is_labelled).with_columns(
        attribute=pl.lit(target.name),
        label=label,
        probability=probability,
        error_score=error_logits,
        prediction=prediction,
    )
