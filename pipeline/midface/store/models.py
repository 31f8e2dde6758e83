"""Find a model in a store or in an export directory."""

from midface.errors import InputError
from midface.io.locations import Location
from midface.models.model import MODEL_FILE, Model, read_model
from midface.store import layout
from midface.store.manifest import DatasetEntry, read_manifest
from midface.store.marker import check_store


def find_model(source: Location, dataset: str | None = None, name: str | None = None) -> Model:
    """Return the model that `find_model_and_dataset` finds."""
    return find_model_and_dataset(source, dataset, name)[0]


def find_model_and_dataset(
    source: Location, dataset: str | None, name: str | None
) -> tuple[Model, str | None]:
    """Read a model from an export directory or a store.

    Args:
        source: The export directory or the store.
        dataset: The dataset whose probes to use. Optional if a store has one fitted dataset.
        name: "best" or "fused". Defaults to the model with the better validation score.

    Returns:
        The model, and the store's dataset that it was fitted on, which is None for an export.

    Raises:
        InputError: `source` has no such model, or `dataset` is needed to identify one.
    """
    if exported_model := read_model(source / MODEL_FILE):
        if dataset is not None or name not in (None, exported_model.name):
            raise InputError(
                f"{source} holds one exported model, {exported_model.name!r}. "
                "Name no dataset or model."
            )
        return exported_model, None
    file_names = source.list_names()
    if layout.MARKER not in file_names:
        if any(file_name.startswith(layout.MARKER_PREFIX) for file_name in file_names):
            check_store(source)  # Raises the error for a newer format version.
        raise InputError(f"There is no store or exported model at {source}. Correct the path.")

    stored_models = list_stored_models(source)
    manifest = read_manifest(source)
    entries = manifest.datasets if manifest else {}
    stored_datasets = [model_dataset for _, model_dataset in stored_models]
    dataset = _select_dataset(source, dataset, stored_datasets, entries)
    if not name:
        name = entries[dataset].default_model if dataset in entries else layout.BEST
    valid_names = [
        model_name for model_name, model_dataset in stored_models if model_dataset == dataset
    ]
    if name in valid_names and (model := read_model(source / layout.get_model_path(name, dataset))):
        return model, dataset
    raise InputError.from_unknown_name("model", name, valid_names)


def list_stored_models(store: Location) -> list[tuple[str, str]]:
    """Return the (model name, dataset) of each model file in `store`, in path order."""
    models = []
    for path in sorted((store / layout.MODELS).list_versions()):
        if path.endswith(f"/{layout.MODEL_FILE}"):
            keys = layout.parse_keys(path)
            models.append((keys["model"], keys["dataset"]))
    return models


def _select_dataset(
    store: Location,
    requested: str | None,
    stored_datasets: list[str],
    entries: dict[str, DatasetEntry],
) -> str:
    """Return the fitted dataset that `requested` refers to. None refers to the only one."""
    fitted_datasets = [
        dataset
        for dataset in dict.fromkeys(stored_datasets)
        if dataset not in entries or entries[dataset].attributes
    ]
    if requested in entries and entries[requested].probes_from in fitted_datasets:
        requested = entries[requested].probes_from
    if requested in fitted_datasets or (requested is None and len(fitted_datasets) == 1):
        return requested or fitted_datasets[0]
    if fitted_datasets and requested not in entries:
        raise InputError(f"Name the dataset whose probes to use: {', '.join(fitted_datasets)}.")

    probe_sources = [
        entry.probes_from
        for dataset, entry in entries.items()
        if entry.probes_from and requested in (dataset, None)
    ]
    if probe_sources:
        hint = f"Predict with {probe_sources[0]} instead"
    elif entries:
        hint = "Its report states the reason"
    else:
        hint = "Run `midface run` on it first"
    raise InputError(f"{store} has no such probes. {hint}.")
