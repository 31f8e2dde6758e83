import pytest

from midface.cli import main

pytestmark = pytest.mark.usefixtures("real_weights")


@pytest.mark.parametrize(
    ("transform", "exit_code"),
    [
        (lambda values: values, 0),
        (lambda values: [2.5 * value for value in values], 2),
        (lambda values: [0.7 * value for value in values], 2),
        (lambda values: [*values[::2], *values[1::2]], 2),
    ],
    ids=["correct", "of larger images", "of smaller images", "each x first"],
)
def test_landmarks_of_other_images_are_refused(sample, tmp_path, transform, exit_code, capsys):
    lines = []
    for name, *cells in map(str.split, (sample / "lfw/lfw_landmark.txt").read_text().splitlines()):
        lines.append(" ".join(map(str, [name, *transform([*map(float, cells)])])))
    (tmp_path / "points.txt").write_text("\n".join(lines))
    flags = ["--images", "lfw/lfw", "--labels", "lfw/lfwa_40.csv", "--data", str(sample)]
    flags += ["--landmarks", str(tmp_path / "points.txt"), "--store", str(tmp_path / "store")]
    assert main(["run", *flags, "--dry-run"]) == exit_code
    assert ("another version of the images" in capsys.readouterr().err) == bool(exit_code)
