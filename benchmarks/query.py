"""Compare the queries of `midface.open` with direct Polars scans, which verify nothing.

python benchmarks/query.py runs/celeba --layer block8
"""

import argparse
import timeit
from collections.abc import Callable

import machine
import polars as pl
from polars.testing import assert_frame_equal

import midface


def time_query(build_query: Callable[[], pl.LazyFrame]) -> float:
    """Return the minimum seconds of several runs that build the query and collect it."""
    return min(timeit.repeat(lambda: build_query().collect(), number=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--layer", default="block8")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    store_path = arguments.store
    layer = arguments.layer

    def scan_table(table: str) -> pl.LazyFrame:
        return pl.scan_parquet(f"{store_path}/{table}/**/*.parquet", hive_partitioning=True)

    queries = {
        "One layer": (
            lambda: midface.open(store_path).features(layer),
            lambda: scan_table(f"features/*/layer={layer}"),
        ),
        "One split of it": (
            lambda: midface.open(store_path).features(layer).filter(split="test"),
            lambda: scan_table(f"features/*/layer={layer}").filter(split="test"),
        ),
        "All predictions": (
            lambda: midface.open(store_path).predictions(model="best"),
            lambda: scan_table("predictions/model=best"),
        ),
    }
    for name, (query_store, scan_files) in queries.items():
        assert_frame_equal(query_store().collect(), scan_files().collect(), check_exact=True)
        midface_seconds = time_query(query_store)
        scan_seconds = time_query(scan_files)
        print(
            f"{name}: midface {midface_seconds:.3f} s, direct scan {scan_seconds:.3f} s, "
            f"{midface_seconds / scan_seconds:.1f}x"
        )


if __name__ == "__main__":
    main()
