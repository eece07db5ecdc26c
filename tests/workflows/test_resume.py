import errno
import os
import shutil

import numpy as np
import pytest
import torch

from monai_weaksup import InputError, train
from monai_weaksup.bundle import Model, files, run_folder
from monai_weaksup.engines import checkpoints

STEPS = 8
pytestmark = pytest.mark.usefixtures("small")


@pytest.fixture(autouse=True)
def checkpoint_each_step(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SHARE_OF_TIME", 1e9)


@pytest.fixture
def dataset(make_dataset):
    image, strokes = np.random.default_rng(0).normal(0, 0.1, (16, 16, 16)), np.full((16, 16, 16), -1)
    image[5:11, 5:11, 5:11] += 1
    strokes[8, 8, 6:10], strokes[1] = 1, 0
    return make_dataset([(image, strokes), (image.T, strokes.T)])


def steps_taken(dataset, out, stop_at=None, **options):
    taken = []

    def progress(stage, done, total):
        if stage == "Training":
            taken.append(done)
            if done == stop_at:
                raise KeyboardInterrupt

    try:
        train(dataset, out=out, device="cpu", progress=progress, **(options or {"steps": STEPS}))
    except KeyboardInterrupt:
        assert not out.exists()
    return taken


def content(bundle):
    return {path.relative_to(bundle): path.read_bytes() for path in bundle.rglob("*") if path.is_file()}


def test_a_run_interrupted_twice_ends_exactly_like_one_that_was_not(dataset, tmp_path):
    out = tmp_path / "resumed"
    steps_taken(dataset, tmp_path / "straight")
    assert steps_taken(dataset, out, stop_at=3) == [1, 2, 3]
    assert steps_taken(dataset, out, stop_at=6) == [3, 4, 5, 6]
    assert steps_taken(dataset, out) == [6, 7, 8]
    assert content(out) == content(tmp_path / "straight")
    assert not [path for path in run_folder(out).rglob("*") if path.suffix in (".npy", ".pt")]


def test_a_resumed_budget_keeps_its_step_count(dataset, tmp_path):
    with pytest.warns(UserWarning, match="only 20 steps"):
        steps_taken(dataset, tmp_path / "model", stop_at=18, minutes=5, started=-1e9)
    assert steps_taken(dataset, tmp_path / "model", minutes=5) == [18, 19, 20]


def test_other_options_or_data_start_afresh_and_spare_the_unfinished_run(dataset, tmp_path):
    out = tmp_path / "model"
    steps_taken(dataset, out, stop_at=3)
    with pytest.warns(UserWarning, match="starts afresh"):
        assert steps_taken(dataset, out, stop_at=2, steps=STEPS, seed=1) == [1, 2]
    assert steps_taken(dataset, out, stop_at=4) == [3, 4]
    shutil.copy(tmp_path / "strokes" / "c1.nii", tmp_path / "strokes" / "c0.nii")
    with pytest.warns(UserWarning, match="starts afresh"):
        assert steps_taken(dataset, out, stop_at=2) == [1, 2]


def test_an_unfinished_run_of_another_release_says_so(dataset, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("monai_weaksup.bundle.training._RELEASE", "0.0.1-format-1")
        steps_taken(dataset, tmp_path / "model", stop_at=3)
    with pytest.warns(UserWarning, match="begun by another release"):
        assert steps_taken(dataset, tmp_path / "model", stop_at=2) == [1, 2]


def test_a_full_disk_leaves_the_last_good_checkpoint(dataset, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    steps_taken(dataset, tmp_path / "model", stop_at=6)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.os, "fsync", full)
        with pytest.raises(InputError, match=r"\.pt cannot be written: No space"):
            steps_taken(dataset, tmp_path / "model")
    assert steps_taken(dataset, tmp_path / "model") == [6, 7, 8]


def test_a_model_that_was_half_delivered_is_completed_without_training(dataset, tmp_path, monkeypatch):
    def copy_and_die(source, root, only):
        files.copy_files(source, root, only=set(only) - {files.WEIGHTS})
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr("monai_weaksup.bundle.delivery.copy_files", copy_and_die)
        with pytest.raises(SystemExit):
            steps_taken(dataset, tmp_path / "model")
    assert steps_taken(dataset, tmp_path / "model") == []
    assert Model(tmp_path / "model").plan.schedule.steps == STEPS


def test_two_runs_cannot_share_a_folder(dataset, tmp_path):
    def intrude(stage, done, total):
        with pytest.raises(InputError, match="Another training"):
            train(dataset, out=tmp_path / "model", steps=1, overwrite=True)

    train(dataset, out=tmp_path / "model", steps=2, progress=intrude)
    assert torch.load(tmp_path / "model" / files.WEIGHTS)["input_block.norm1.num_batches_tracked"] == 2
