"""Generate the published schemas: `python -m midface.store.published_schemas schemas`."""

import json
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa

from midface.config.job import Job
from midface.models.model import Model
from midface.store import layout, probe_tables, tables
from midface.store.manifest import Manifest

_KINDS: tables.Kinds = {
    "<attribute>": "binary",
    "<categorical attribute>": "categorical",
    "<numeric attribute>": "numeric",
}
_CLASSES = {"<categorical attribute>": ["<class>"]}
_WIDTH = 12345  # A sentinel that is replaced with "<width>" in the output.


def generate_schemas() -> dict[str, str]:
    """Return the text of each file in schemas/, by file name."""
    partitioned_schemas = {
        layout.get_labels_directory("D"): tables.create_labels_schema(_KINDS),
        layout.get_faces_directory("D"): tables.FACES,
        layout.get_features_directory("B", "L", "D"): tables.create_features_schema(_WIDTH),
        layout.get_predictions_directory("M", "D"): tables.create_predictions_schema(
            _KINDS, _CLASSES
        ),
    }
    schemas_by_directory = {
        layout.get_partition_directory(directory, "S"): schema
        for directory, schema in partitioned_schemas.items()
    } | {
        layout.get_catalog_directory("D"): tables.CATALOG,
        layout.get_former_splits_directory("D"): tables.FORMER_SPLITS,
        layout.get_groups_directory("D"): tables.GROUPS,
        layout.get_candidates_directory("D"): probe_tables.create_candidates_schema(
            layout.ATTRIBUTE_KINDS
        ),
    }
    for kind in layout.ATTRIBUTE_KINDS:
        schemas_by_directory |= {
            layout.get_probes_directory("D", kind): probe_tables.create_probes_schema(kind),
            layout.get_results_directory("D", kind): probe_tables.create_results_schema(kind),
            layout.get_fused_directory("D", kind): probe_tables.create_fused_schema(kind),
        }
    documents = {
        "job.schema.json": Job.model_json_schema(),
        "manifest.schema.json": Manifest.model_json_schema(),
        "model.schema.json": Model.model_json_schema(),
    }
    for directory, schema in schemas_by_directory.items():
        documents[f"{layout.parse_table(directory)}.table.json"] = _describe_table(
            directory, schema
        )
    return {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}


def _describe_table(directory: str, schema: pa.Schema) -> dict[str, Any]:
    return {
        "format_version": layout.FORMAT_VERSION,
        "files": f"{directory}/part-*.parquet",
        "arrow_types": {
            field.name: str(field.type).replace(str(_WIDTH), "<width>") for field in schema
        },
    }


if __name__ == "__main__":
    for name, text in generate_schemas().items():
        Path(sys.argv[1], name).write_text(text)
