"""A dataset without identities keeps each person in one generated split."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageOps
from polars.testing import assert_frame_equal

import midface
from midface.io.locations import Location
from midface.report.page import load_score_summaries
from midface.store.manifest import NO_FACE_NETWORK_WARNING
from tests.support.workspace import Workspace, count_computed

pytestmark = [pytest.mark.usefixtures("in_process_executor"), pytest.mark.slow]
COPY_COUNT = 40


def add_copies(workspace, image_ids, prefix):
    for image_id in image_ids:
        shutil.copy(workspace.images / image_id, workspace.images / f"{prefix}{image_id}")
    workspace.edit_labels(
        lambda labels: labels.vstack(
            labels.filter(pl.col("image").is_in(image_ids)).with_columns(
                image=prefix + pl.col("image")
            )
        )
    )


def read_splits(workspace):
    return dict(workspace.read_table("catalog").select("image_id", "split").iter_rows())


@pytest.fixture
def workspace(workspace):
    """The drawings with no identities and no face network, and with copies of some of them."""
    workspace.edit_labels(
        lambda labels: labels.select("image", "Smiling", pl.selectors.ends_with("_x", "_y"))
    )
    workspace.edit_job('weights = "weights.safetensors"', 'weights = "random"')
    workspace.edit_job('["block0", "block1"]', '["block0"]\nsize = 48\nmirror = false')
    add_copies(workspace, [f"{number:05d}.jpg" for number in range(COPY_COUNT)], "copy-")
    return workspace


def test_copies_share_a_split_and_the_run_says_what_it_cannot_group(workspace):
    result = workspace.run_job()
    splits = read_splits(workspace)
    copy_splits = {name: split for name, split in splits.items() if name.startswith("copy-")}
    assert set(copy_splits.values()) == {"train", "test"}
    assert all(splits[name.removeprefix("copy-")] == split for name, split in copy_splits.items())
    assert result.manifest.datasets["toy"].format_overlap_warnings() == [NO_FACE_NETWORK_WARNING]
    assert workspace.plan_changes() == []


def test_rows_move_to_their_split_without_reading_an_image(workspace):
    workspace.run_job("extract", layer=["block0"])
    assert set(read_splits(workspace).values()) == {"none"}
    expected = workspace.read_table("features").drop("split").sort("image_id")
    assert set(count_computed(workspace.run_job("extract")).values()) == {0}
    actual = workspace.read_table("features").sort("image_id")
    assert dict(actual.select("image_id", "split").iter_rows()) == read_splits(workspace)
    assert set(actual["split"]) == {"train", "test"}
    assert_frame_equal(actual.drop("split"), expected)


def test_stored_splits_never_move_and_new_images_inherit_them(workspace):
    workspace.run_job("extract")
    before = read_splits(workspace)
    add_copies(workspace, list(before)[50:100], "new-")
    workspace.run_job("extract", force=True)
    after = read_splits(workspace)
    assert after == before | {f"new-{name}": before[name] for name in list(before)[50:100]}


def test_image_returns_to_its_split_with_its_label_row(workspace):
    workspace.run_job("extract")
    expected, labels = read_splits(workspace), pl.read_csv(workspace.labels)
    landmarks = labels.drop("Smiling")
    landmarks.write_csv(workspace.directory / "landmarks.csv")
    workspace.edit_job('"labels.csv"', '"labels.csv"\nlandmarks = "landmarks.csv"')
    test_ids = [name for name, split in expected.items() if split == "test"]
    labels.filter(~pl.col("image").is_in(test_ids)).write_csv(workspace.labels)
    workspace.run_job("align", prune=True)
    assert {read_splits(workspace)[name] for name in test_ids} == {"none"}
    labels.write_csv(workspace.labels)
    workspace.run_job("align")
    assert read_splits(workspace) == expected
    assert workspace.plan_changes("align") == []


def test_image_gets_its_split_only_once_it_has_a_face(workspace):
    names = [f"copy-{number:05d}.jpg" for number in range(10)]
    for name in names:
        (workspace.images / name).write_bytes(b"")
    workspace.run_job("extract")
    assert {read_splits(workspace)[name] for name in names} == {"none"}
    assert workspace.plan_changes("extract") == []
    for name in names:
        shutil.copy(workspace.images / name.removeprefix("copy-"), workspace.images / name)
    workspace.run_job("extract")
    splits = read_splits(workspace)
    assert all(splits[name] == splits[name.removeprefix("copy-")] for name in names)


def test_embedding_is_extracted_even_if_the_size_excludes_it(workspace):
    workspace.edit_job('weights = "random"', 'weights = "weights.safetensors"')
    directories = {path.partition("/dataset=")[0] for path in workspace.plan_paths("extract")}
    assert {directory for directory in directories if directory.startswith("features")} == {
        "features/backbone=net/layer=block0",
        "features/backbone=net-identity/layer=embedding",
    }


def test_splits_of_the_user_stay_and_their_overlap_is_reported(workspace):
    is_copy = pl.col("image").str.starts_with("copy-")
    workspace.edit_labels(lambda labels: labels.with_columns(split=is_copy.cast(int) * 2))
    manifest = workspace.run_job().manifest
    entry = manifest.datasets["toy"]
    assert entry.images["test"] == entry.overlaps["picture"].test_images == COPY_COUNT
    summary = load_score_summaries(Location(str(workspace.store)), manifest)["toy"]
    assert summary.describe_overlap().startswith("No labelled test image is free of overlap")


def test_score_without_the_overlap_uses_only_the_other_test_images(workspace):
    is_new = pl.col("image").is_between(pl.lit("00100.jpg"), pl.lit("00129.jpg"))
    is_test = is_new | pl.col("image").str.starts_with("copy-")
    workspace.edit_labels(lambda labels: labels.with_columns(split=is_test.cast(int) * 2))
    manifest = workspace.run_job().manifest
    store = midface.open(workspace.store)
    tags = store.predictions().collect().select(image="image_id", tags="tags")
    rows = pl.read_csv(workspace.labels).filter(is_new).join(tags, on="image")
    expected = (rows["tags"].list.contains("Smiling") == rows["Smiling"]).mean()
    summary = load_score_summaries(store.location, manifest)["toy"]
    actual = summary.means_without_overlap["accuracy"]
    assert (actual.value, actual.count) == (pytest.approx(expected), 30)
    assert summary.describe_overlap() in (workspace.store / "report.html").read_text()


def test_dry_run_lists_every_table_that_the_run_changes(workspace):
    expected = {path.split("/")[0] for path in workspace.plan_paths()}
    assert {change.path.split("/")[0] for change in workspace.run_job().changes} == expected


def test_labels_of_a_person_do_not_leak_through_edited_copies(sample, real_weights, tmp_path):
    """Each of 40 people has 4 edited copies of one photo, and one random label."""
    workspace, rng = Workspace(tmp_path), np.random.default_rng(0)
    workspace.images.mkdir()
    workspace.edit_job('weights = "weights.safetensors"\n', "")
    workspace.edit_job('["block0", "block1"]', '["block8"]')
    rows = []
    for path in sorted((sample / "celeba/img_align_celeba").iterdir())[::60]:
        label = int(rng.integers(2))
        for copy_index in range(4):
            image = Image.open(path).rotate(rng.uniform(-8, 8), Image.Resampling.BICUBIC)
            name = f"{rng.bytes(8).hex()}.jpg"
            (ImageOps.mirror(image) if copy_index % 2 else image).save(workspace.images / name)
            rows.append({"image_id": name, "source": path.name, "Random": label})
    images = pl.DataFrame(rows)
    images.drop("source").write_csv(workspace.labels)

    entry = workspace.run_job().manifest.datasets["toy"]
    catalog = workspace.read_table("catalog").join(images, on="image_id")
    groups = workspace.read_table("groups").join(images, on="image_id")
    assert catalog.select("source", "split").n_unique() == 40
    assert groups.select("source", "group").n_unique() == 40
    assert groups["group"].n_unique() > 30
    assert (entry.grouped_by, entry.overlaps) == ("net/embedding", {})
    assert [summary.layer for summary in entry.layers] == ["block8"]
    assert entry.attributes["Random"].val.accuracy < 0.8
