"""Record the duration of each stage in a store, for the store's report."""

from collections import Counter
from contextlib import suppress

from pydantic import Field, TypeAdapter, ValidationError

from midface.io.locations import Location
from midface.models.records import JsonRecord
from midface.store import layout
from midface.store.writer import StoreWriter

_MAX_LISTED_NODES = 8


class Timing(JsonRecord):
    """Totals over a stage's finished runs, and the values of its last run.

    `computed` counts the units that were computed, and excludes those that were reused.
    `last_nodes` has the units of each node that took part, if the stage ran on a cluster.
    """

    unit: str
    runs: int = 0
    seconds: float = 0
    computed: int = 0
    last_seconds: float = 0
    last_computed: int = 0
    last_nodes: dict[str, int] = Field(default_factory=dict)


_TIMINGS = TypeAdapter(dict[str, Timing])


def read_timings(store: Location) -> dict[str, Timing]:
    """Return the timings in `store` by stage, or {} if the file is missing or invalid."""
    with suppress(FileNotFoundError, ValidationError):
        return _TIMINGS.validate_json((store / layout.TIMINGS).read_bytes())
    return {}


def record_timing(
    writer: StoreWriter,
    stage: str,
    unit: str,
    seconds: float,
    computed_count: int,
    node_counts: dict[str, int],
) -> None:
    """Add one finished run of a stage to the store's timings.

    Args:
        writer: The writer of the current run.
        stage: The stage's name.
        unit: What the stage counts, such as images.
        seconds: The duration of this run of the stage.
        computed_count: The number of units that it computed.
        node_counts: The number of units that each node processed, by the node's name.
    """
    timings = read_timings(writer.store)
    previous = timings.get(stage, Timing(unit=unit))
    timings[stage] = Timing(
        unit=unit,
        runs=previous.runs + 1,
        seconds=previous.seconds + seconds,
        computed=previous.computed + computed_count,
        last_seconds=seconds,
        last_computed=computed_count,
        last_nodes=node_counts,
    )
    writer.write_files({layout.TIMINGS: _TIMINGS.dump_json(timings)})


def format_node_shares(node_counts: dict[str, int]) -> str:
    """Return the largest nodes' names, each with its share of the sum of `node_counts`."""
    counts = Counter(node_counts)
    shares = [
        f"{name} {count / max(counts.total(), 1):.0%}"
        for name, count in counts.most_common(_MAX_LISTED_NODES)
    ]
    if other_count := len(counts) - len(shares):
        shares.append(f"and {other_count:,} more")
    return ", ".join(shares)
