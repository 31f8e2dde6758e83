"""Search a store that has every face of images in a shard, and no labels."""

import numpy as np
import pytest
from PIL import Image

import midface
from midface.cli import main
from midface.report.crops import read_aligned_crops
from tests.support.group_photos import create_group_workspace
from tests.support.shard_files import private_shard_cache, write_parquet  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_weights", "in_process_executor")]


def test_stored_face_finds_itself_and_each_hit_has_its_own_crop(sample, tmp_path, capsys):
    workspace = create_group_workspace(sample, tmp_path, 3)
    images = {path.name: path.read_bytes() for path in sorted(workspace.images.iterdir())}
    write_parquet(tmp_path / "shards/0.parquet", images)
    workspace.edit_job('images = "images"\nlabels = "labels.csv"', 'images = "shards"')
    workspace.run_job()
    store = midface.open(workspace.store)

    hits = midface.search(store, like="00001.jpg#2")
    assert hits.columns == ["image_id", "face_index", "dataset", "split", "score"]
    assert hits.row(0) == ("00001.jpg", 2, "toy", "none", pytest.approx(1))
    faces = hits.select("image_id", "face_index").rows()
    crops = read_aligned_crops(store, "toy", [*faces, ("00002.jpg", 0)])
    assert len({crops[face].tobytes() for face in faces}) == len(crops) == 6

    flags = ["--like", "00000.jpg", "--top", "2", "--sheet", str(tmp_path / "hits.png")]
    assert main(["search", str(workspace.store), *flags]) == 0
    assert "00000.jpg #0" in capsys.readouterr().out
    assert np.asarray(Image.open(tmp_path / "hits.png"))[6:166, 172:332].std() > 10
