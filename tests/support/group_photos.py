"""Group photos that are pasted together from real portraits, with a label row for each face."""

import polars as pl
from PIL import Image

from tests.support.workspace import Workspace

JOB = """
store = "store"
[datasets.toy]
images = "images"
labels = "labels.csv"
all_faces = true
[backbones.net]
layers = ["block5", "embedding"]
[fit]
C = [1]
"""
FACES_PER_PHOTO = 3
_TILE_WIDTH, _TILE_HEIGHT = 178, 218
_FACE_BOX = 44, 70, 134, 185  # Of an aligned CelebA image, looser than the detector's.


def create_group_workspace(sample, directory, photo_count):
    """Return a job whose labels name each face by its box. The last photo has no face."""
    (directory / "images").mkdir(parents=True)
    (directory / "job.toml").write_text(JOB)
    workspace, rows = Workspace(directory), []
    lines = (sample / "celeba/list_attr_celeba.txt").read_text().splitlines()
    header = ["image", *lines[1].split()]
    portraits = (dict(zip(header, line.split(), strict=True)) for line in lines[2:])
    for number in range(photo_count):
        name = f"{number:05d}.jpg"
        photo = Image.new("RGB", (FACES_PER_PHOTO * _TILE_WIDTH, _TILE_HEIGHT), "teal")
        for tile in range(FACES_PER_PHOTO):
            portrait, offset = next(portraits), tile * _TILE_WIDTH
            if number < photo_count - 1:
                path = sample / "celeba/img_align_celeba" / portrait["image"]
                photo.paste(Image.open(path), (offset, 0))
            left, top, right, bottom = _FACE_BOX
            box = {"left": left + offset, "top": top, "right": right + offset, "bottom": bottom}
            rows.append({"image": name, **box, "Male": int(portrait["Male"])})
        photo.save(workspace.images / name, quality=95)
    pl.DataFrame(rows).write_csv(workspace.labels)
    return workspace
