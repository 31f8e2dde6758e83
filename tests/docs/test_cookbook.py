import re
from pathlib import Path

import polars as pl
import pytest

import midface

COOKBOOK = Path(__file__).parents[2] / "docs/cookbook.md"


def test_examples_run_in_order_and_return_rows(completed_workspace):
    text = COOKBOOK.read_text().replace("runs/lfwa", str(completed_workspace.store))
    text = text.replace("block8", "block1").replace("=lfwa", "=toy").replace("=face/", "=net/")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        previous_names = set(namespace)
        exec(example, namespace)
        new_values = [namespace[name] for name in namespace.keys() - previous_names]
        assert all(len(value) for value in new_values if isinstance(value, pl.DataFrame)), example
    entry = midface.open(completed_workspace.store).manifest.datasets["toy"]
    expected = entry.get_choices(entry.default_model)["Smiling"].test.accuracy
    assert namespace["accuracy"] == pytest.approx(expected, abs=0.03)
