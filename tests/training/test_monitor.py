from types import SimpleNamespace

import polars as pl

from midface.training.monitor import _describe_epoch


def test_epoch_note_has_the_count_and_interval_of_its_accuracy():
    run = SimpleNamespace(val_faces=pl.DataFrame({"person": range(8)}))
    epoch = {"faces": 10, "loss": 1, "val_loss": 1, "val_accuracy": 1, "learning_rate": 0.1}
    actual = _describe_epoch(run, epoch, faces_per_epoch=10)
    assert "accuracy 100.0% (95% interval 63.0 to 100.0) on 8 faces" in actual
