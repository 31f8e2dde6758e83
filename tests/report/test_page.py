import math
import re
import shutil
from html.parser import HTMLParser

import polars as pl
import pytest
from scipy.stats import binomtest

from midface.cli import main
from tests.support.workspace import Workspace, count_computed

pytestmark = pytest.mark.usefixtures("in_process_executor")

# The first labels random noise, and the others copy the labels of Blurry.
MARKUP_NAMES = ["<script>alert(1)</script>", '"><img src=x>_&amp;', "=1+1", "{{ 7 }}", "^a.*$"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def page(completed_workspace):
    return Page(completed_workspace.store / "report.html")


@pytest.fixture(scope="module")
def markup_page(completed_workspace, tmp_path_factory):
    workspace = Workspace(
        shutil.copytree(completed_workspace.directory, tmp_path_factory.mktemp("markup") / "work")
    )
    noise = (pl.int_range(pl.len()).shuffle(seed=0) % 4 == 0).alias(MARKUP_NAMES[0])
    copies = [pl.col("Blurry").alias(name) for name in MARKUP_NAMES[1:]]
    workspace.edit_labels(lambda labels: labels.with_columns(noise, *copies))
    workspace.edit_job("[fit]", '[report]\nsubgroups = ["^a.*$"]\n[fit]')
    workspace.run_job()
    return Page(workspace.store / "report.html")


def test_report_loads_no_resource_and_has_no_image_or_path(completed_workspace, page):
    assert all(link.startswith("#") for link in page.links)
    assert not page.tags & {"img", "script", "link"}
    assert str(completed_workspace.directory) not in page.text


def test_intervals_contain_the_manifest_accuracy(completed_workspace, page):
    entry = completed_workspace.read_manifest_entry()
    cards = re.findall(r"([\d.]+)%95% interval ([\d.]+) to ([\d.]+), n=(\d+)", page.text)
    expected_values = [
        entry["fused"]["mean_test_accuracy"],
        entry["mean_test_accuracy"],
        entry["mean_test_majority_accuracy"],
    ]
    for (value, low, high, count), expected in zip(cards[:3], expected_values, strict=True):
        assert value == f"{100 * expected:.2f}"
        assert float(low) < 100 * expected < float(high)
        assert int(count) == entry["images"]["test"]


def test_every_score_in_a_table_has_an_interval_and_a_count(completed_workspace):
    html = (completed_workspace.store / "report.html").read_text()
    cell_count = 0
    for table in html.partition('<h2 id="run">')[0].split("<table>"):
        count_pattern = "" if "<th>n<th>" in table else r", n=\d+"
        for cell in re.findall(r"<td>\W?\d+\.\d\d\b(?=(.{0,80}))", table):
            assert re.match(rf' <small class="interval">[^<]+{count_pattern}<', cell)
            cell_count += 1
    assert cell_count > 50


def test_report_names_the_selected_layer_of_each_attribute(completed_workspace, page):
    for name, choice in completed_workspace.read_manifest_entry()["attributes"].items():
        assert f"{name} ({choice['layer']})" in page.text


@pytest.mark.parametrize(
    "expected",
    [
        "Skipped Never",
        "00150.jpg",
        "Align and extract net",
        "Scores by subgroup",
        "The fused model",
    ],
)
def test_report_has_each_section(page, expected):
    assert expected in page.text


def test_unrelated_dataset_is_not_compared_with_the_paper(page):
    assert "The paper on" not in page.text


def test_faces_flag_writes_images_to_a_separate_file(completed_workspace, tmp_path):
    store = shutil.copytree(completed_workspace.store, tmp_path / "store")
    assert main(["report", str(store), "--faces", "--subgroup", "Never"]) == 0
    page = Page(store / "report-faces.html")
    assert sum(link.startswith("data:image/jpeg") for link in page.links) > 24
    assert "Likely label mistakes" in page.text
    assert "img" not in Page(store / "report.html").tags


def test_unknown_subgroup_exits_2(completed_workspace):
    assert main(["report", str(completed_workspace.store), "--subgroup", "Nope"]) == 2


def test_run_restores_a_deleted_report_without_recomputing(workspace_copy):
    assert main(["report", str(workspace_copy.store), "--faces"]) == 0
    report = workspace_copy.store / "report.html"
    report.unlink()
    assert count_computed(workspace_copy.run_job()) == {}
    assert "img" not in Page(report).tags


def test_attribute_names_are_escaped(markup_page):
    assert not markup_page.tags & {"script", "img"}
    assert all(f"{name} (block" in markup_page.text for name in MARKUP_NAMES)


def test_noise_attribute_is_marked_as_no_better_than_the_majority_guess(markup_page):
    warning = re.search("No better than the majority guess.*", markup_page.text).group()
    assert MARKUP_NAMES[0] in warning
    assert "Eyeglasses" not in warning


def test_labels_newer_than_the_manifest_leave_only_the_manifest_accuracies(workspace_copy):
    workspace_copy.edit_labels(lambda labels: labels.with_columns(~pl.col("Blurry")))
    workspace_copy.run_job("align")
    assert main(["report", str(workspace_copy.store)]) == 0
    text = Page(workspace_copy.store / "report.html").text
    assert "The tables have changed since this manifest" in text
    assert "Scores by subgroup" not in text
    scores = workspace_copy.read_manifest_entry()["attributes"]["Blurry"]["test"]
    expected = binomtest(round(scores["accuracy"] * scores["rows"]), scores["rows"]).proportion_ci()
    assert f"{scores['accuracy']:.2%} ({math.floor(1e4 * expected.low) / 100:.2f}" in text
