"""Build and parse the paths in a store. Every path is relative to the store's root."""

import re
from urllib.parse import quote, unquote

from midface.io.hashing import compute_fingerprint
from midface.probes.attribute_kinds import AttributeKind

FORMAT_VERSION = 1
SPLITS = ("train", "val", "test", "none")
# Each kind of attribute has its own probes, results and fused tables, since their columns differ.
_KIND_PREFIXES: dict[AttributeKind, str] = {
    "binary": "",
    "categorical": "categorical_",
    "numeric": "numeric_",
}
ATTRIBUTE_KINDS = tuple(_KIND_PREFIXES)
TABLES = (
    "catalog",
    "former_splits",
    "labels",
    "faces",
    "features",
    "groups",
    *(f"{prefix}probes" for prefix in _KIND_PREFIXES.values()),
    *(f"{prefix}results" for prefix in _KIND_PREFIXES.values()),
    "candidates",
    *(f"{prefix}fused" for prefix in _KIND_PREFIXES.values()),
    "predictions",
)
TABLES_FROM_FACES = ("features", "predictions")
SHARDED_TABLES = ("faces", *TABLES_FROM_FACES)
BEST, FUSED = "best", "fused"

MARKER_PREFIX = "midface-format-"
MARKER = f"{MARKER_PREFIX}{FORMAT_VERSION}"
MANIFEST = "manifest.json"
REPORT = "report.html"
REPORT_WITH_FACES = "report-faces.html"
JOB = "job.json"
MODELS = "models"
MODEL_FILE = "model.json"
TIMINGS = "index/timings.json"
TRAINING = "training"
WRITERS = "writers"
STAGING = "staging"

# Matches the path of a part, relative to its dataset's directory.
PART_PATTERN = re.compile(rf"(split=({'|'.join(SPLITS)})/part-\d+|part-[0-9a-f]+)\.parquet")


def get_catalog_directory(dataset: str) -> str:
    """Return the directory of the catalog table of `dataset`."""
    return _format_directory("catalog", dataset=dataset)


def get_former_splits_directory(dataset: str) -> str:
    """Return the directory of the table of generated splits that images of `dataset` have left."""
    return _format_directory("former_splits", dataset=dataset)


def get_labels_directory(dataset: str) -> str:
    """Return the directory of the labels table of `dataset`."""
    return _format_directory("labels", dataset=dataset)


def get_faces_directory(dataset: str) -> str:
    """Return the directory of the faces table of `dataset`."""
    return _format_directory("faces", dataset=dataset)


def get_features_directory(backbone: str, layer: str, dataset: str) -> str:
    """Return the directory of the features that `layer` of `backbone` computes for `dataset`."""
    return _format_directory("features", backbone=backbone, layer=layer, dataset=dataset)


def get_groups_directory(dataset: str) -> str:
    """Return the directory of the groups table of `dataset`."""
    return _format_directory("groups", dataset=dataset)


def get_groups_path(dataset: str) -> str:
    """Return the path of the only part of the groups table of `dataset`."""
    return get_part_path(get_groups_directory(dataset), 0)


def get_probes_directory(dataset: str, kind: AttributeKind) -> str:
    """Return the directory of the probes table of `dataset` for attributes of `kind`."""
    return _format_directory(f"{_KIND_PREFIXES[kind]}probes", dataset=dataset)


def get_results_directory(dataset: str, kind: AttributeKind) -> str:
    """Return the directory of the results table of `dataset` for attributes of `kind`."""
    return _format_directory(f"{_KIND_PREFIXES[kind]}results", dataset=dataset)


def get_candidates_directory(dataset: str) -> str:
    """Return the directory of the candidates table of `dataset`."""
    return _format_directory("candidates", dataset=dataset)


def get_fused_directory(dataset: str, kind: AttributeKind) -> str:
    """Return the directory of the fused table of `dataset` for attributes of `kind`."""
    return _format_directory(f"{_KIND_PREFIXES[kind]}fused", dataset=dataset)


def get_fused_path(dataset: str, attribute: str, kind: AttributeKind) -> str:
    """Return the path of the part that holds the fused probe of `attribute` in `dataset`."""
    return f"{get_fused_directory(dataset, kind)}/part-{compute_fingerprint(attribute)}.parquet"


def get_model_path(name: str, dataset: str) -> str:
    """Return the path of the model `name` ("best" or "fused") that was fitted on `dataset`."""
    return f"{_format_directory(MODELS, model=name, dataset=dataset)}/{MODEL_FILE}"


def get_training_paths(run: str) -> tuple[str, str]:
    """Return the checkpoint path and the progress path of the training run `run`."""
    return f"{TRAINING}/{run}/checkpoint.safetensors", f"{TRAINING}/{run}/progress.json"


def get_predictions_directory(model: str, dataset: str) -> str:
    """Return the directory of the predictions of `model` for `dataset`."""
    return _format_directory("predictions", model=model, dataset=dataset)


def get_partition_directory(directory: str, split: str) -> str:
    """Return the partition of `split` in a dataset's `directory`."""
    return f"{directory}/split={split}"


def get_part_path(directory: str, shard: int, split: str | None = None) -> str:
    """Return the path of part number `shard` in `directory`, or in its partition for `split`."""
    if split:
        directory = get_partition_directory(directory, split)
    return f"{directory}/part-{shard:06d}.parquet"


def get_probe_path(directory: str, backbone: str, layer: str, attribute: str) -> str:
    """Return the path of one (attribute, layer) part in a probes or results `directory`."""
    return f"{directory}/part-{compute_fingerprint(backbone, layer, attribute)}.parquet"


def get_index_path(directory: str) -> str:
    """Return the path of the index file of a dataset's `directory`."""
    return f"index/{directory}.json"


def parse_shard(path: str) -> int:
    """Return the shard number in the part path `path`."""
    return int(path.rpartition("part-")[2].removesuffix(".parquet"))


def parse_table(path: str) -> str:
    """Return the name of the table that contains `path`."""
    return path.partition("/")[0]


def parse_kind(path: str) -> AttributeKind:
    """Return the kind of attribute in the probes, results or fused table that contains `path`."""
    kinds = (kind for kind, prefix in _KIND_PREFIXES.items() if prefix and path.startswith(prefix))
    return next(kinds, "binary")


def parse_partition(path: str) -> str:
    """Return the parent directory of `path`, or `path` itself for a file in the store's root."""
    return path.rpartition("/")[0] or path


def parse_directory(path: str) -> str:
    """Return the dataset's directory that contains the part or partition `path`."""
    return path.partition("/part-")[0].partition("/split=")[0]


def parse_keys(path: str) -> dict[str, str]:
    """Return the decoded partition keys in `path`, such as dataset and split."""
    pairs = (segment.partition("=") for segment in path.split("/") if "=" in segment)
    return {key: unquote(value) for key, _, value in pairs}


def _format_directory(table: str, **keys: str) -> str:
    # Percent-encoding is Hive's convention, which Polars, DuckDB and Arrow all decode.
    return "/".join([table, *(f"{key}={quote(value, safe='')}" for key, value in keys.items())])
