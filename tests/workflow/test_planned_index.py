from functools import partial

import pyarrow as pa
import pytest

from midface.io.locations import Location
from midface.store.index import StoreIndex
from midface.store.parts import Part
from midface.store.writer import StoreWriter
from midface.workflow.changes import FORCED, UNNEEDED, Change
from midface.workflow.planned_index import (
    PlannedIndex,
    UnresolvedError,
    forecast_inputs,
    resolve_inputs,
)

DIRECTORY = "faces/dataset=d"
TRAIN, VAL, TEST = (
    f"{DIRECTORY}/split={split}/part-000000.parquet" for split in ("train", "val", "test")
)


@pytest.fixture
def index(tmp_path):
    """Three stored parts, of which TRAIN is to be rewritten and VAL removed."""
    store = Location(str(tmp_path))
    parts = [Part(path, pa.table({"image_id": [path]}), {}) for path in (TRAIN, VAL, TEST)]
    StoreWriter.claim_store(store).commit_parts(parts)
    index = PlannedIndex(StoreIndex(store))
    index.schedule_changes([Change(TRAIN, FORCED), Change(VAL, UNNEEDED)])
    return index


def test_rewritten_part_is_unresolved(index):
    with pytest.raises(UnresolvedError):
        index.get_digest(TRAIN)
    with pytest.raises(UnresolvedError):
        index.list_parts(DIRECTORY)


def test_other_splits_stay_readable(index):
    assert [part.path for part in index.list_parts(DIRECTORY, ["val", "test"])] == [TEST]


def test_listing_has_the_writes_and_not_the_removals(index):
    assert index.list_paths(DIRECTORY) == {TRAIN, TEST}


def test_forecast_changes_only_unresolved_inputs(index):
    inputs = {name: partial(index.get_digest, path) for name, path in (("a", TRAIN), ("b", TEST))}
    forecast = forecast_inputs(inputs)
    index.clear_schedule()
    final = resolve_inputs(inputs)
    assert [name for name in final if final[name] != forecast[name]] == ["a"]


def test_unresolved_function_runs_once_in_planning_and_once_after_it(index):
    calls = []

    @index.memoize
    def get_digest(path):
        calls.append(path)
        return index.get_digest(path)

    for _ in range(3):
        forecast_inputs({"faces": partial(get_digest, TRAIN)})
    index.clear_schedule()
    assert get_digest(TRAIN) == get_digest(TRAIN) == index.get_digest(TRAIN)
    assert calls == [TRAIN, TRAIN]
