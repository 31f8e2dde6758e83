"""Plan the manifest, which merges an entry for each dataset."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import version

import polars as pl

from midface.annotations.sampling import IS_BIASED, IS_SAMPLED, has_samplings
from midface.store import layout
from midface.store.manifest import GROUPED_BY_HASH, DatasetEntry, Manifest, SamplingCounts
from midface.store.parts import count_failures
from midface.version import __version__
from midface.workflow.inputs import JobInputs
from midface.workflow.planner import Planner
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.overlaps import compute_overlap_fingerprint, find_overlaps
from midface.workflow.stages.select.plan import PlannedSelection

_RECORDED_LIBRARIES = ("ray", "torch", "timm", "openvino", "scikit-learn", "pyarrow", "pillow")


def plan_manifest(
    planner: Planner,
    catalogs: Sequence[Catalog],
    selections: Mapping[str, PlannedSelection],
    inputs: JobInputs,
) -> Callable[[], Manifest]:
    """Plan `manifest.json`, and return its getter. Datasets out of scope keep their entries."""

    @cache
    def get_manifest() -> Manifest:
        # These come first, since they raise UnresolvedError before any faces are read.
        fitted = {name: vars(planned.get_selection()) for name, planned in selections.items()}
        entries = {
            catalog.name: _create_entry(planner, catalog, inputs).model_copy(
                update=fitted.get(catalog.name)
            )
            for catalog in catalogs
        }
        return _merge_entries(planner, entries)

    planner.add_document(layout.MANIFEST, lambda: get_manifest().model_dump_json(indent=2) + "\n")
    return get_manifest


def _create_entry(planner: Planner, catalog: Catalog, inputs: JobInputs) -> DatasetEntry:
    index, manifest, name = planner.index, planner.stored_manifest, catalog.name
    fingerprint = compute_overlap_fingerprint(index, name)
    stored_entry = manifest.datasets.get(name) if manifest else None
    if stored_entry and stored_entry.faces == fingerprint:
        overlaps = stored_entry.overlaps
    else:
        overlaps = find_overlaps(index, catalog)
    detector = inputs.detectors[name]
    grouped_by = None
    if catalog.dataset.needs_grouping:
        embedding = inputs.embedding_layers[name]
        grouped_by = "/".join(embedding) if embedding else GROUPED_BY_HASH
        if not catalog.dataset.has_unknown_people:
            grouped_by = "identities"
    return DatasetEntry(
        images=catalog.count_images(),
        failures=count_failures(index.list_parts(layout.get_faces_directory(name))),
        overlaps=overlaps,
        grouped_by=grouped_by,
        sampling=_count_samplings(catalog),
        faces=fingerprint,
        probes_from=planner.job.datasets[name].probes_from,
        backbones={backbone: loaded.record for backbone, loaded in inputs.backbones[name].items()},
        detector=detector.record if detector else None,
    )


def _count_samplings(catalog: Catalog) -> SamplingCounts | None:
    if not has_samplings(catalog.label_rows):
        return None
    is_random, is_test = IS_SAMPLED & ~IS_BIASED, pl.col("split") == "test"
    masks = catalog.labelled_faces.select(
        biased=IS_BIASED,
        biased_in_test=IS_BIASED & is_test,
        random=is_random,
        random_in_test=is_random & is_test,
    )
    return SamplingCounts(**masks.sum().row(0, named=True))


def _merge_entries(planner: Planner, entries: dict[str, DatasetEntry]) -> Manifest:
    job, scope, stored = planner.job, planner.scope, planner.stored_manifest
    datasets = (stored.datasets if stored else {}) | entries
    if scope.drop_unused and not scope.dataset:
        datasets = {name: entry for name, entry in datasets.items() if name in job.datasets}
    if (
        stored
        and _strip_fingerprints(stored.datasets) == _strip_fingerprints(datasets)
        and stored.job == job.model_copy(update={"store": stored.job.store})
    ):
        return stored  # Neither an upgrade nor a move of the store changes what made it.
    versions = {"midface": __version__} | {name: version(name) for name in _RECORDED_LIBRARIES}
    return Manifest(datasets=datasets, job=job, versions=versions)


def _strip_fingerprints(datasets: Mapping[str, DatasetEntry]) -> dict[str, DatasetEntry]:
    """Blank each entry's `faces`, which is only a cache key."""
    return {name: entry.model_copy(update={"faces": ""}) for name, entry in datasets.items()}
