import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from monai_weaksup.bundle import run_folder
from monai_weaksup.bundle.files import copy_template


def torchrun(*command):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    options = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *launch, *command], **options) as process:
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            process.terminate()  # Killed outright, it would leave its ranks running.
    return process.returncode, errors


def test_ranks_resume_together_and_agree_although_one_sees_no_label(phantoms, tmp_path):
    copy_template("scribble_unet", tmp_path / "model")
    status, errors = torchrun(Path(__file__).with_name("rank_script.py"), tmp_path, phantoms / "dense.yaml")
    assert status == 0, errors
    (first, patches), (second, other_patches) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert list(patches) == list(other_patches) == [3, 4]
    assert not torch.equal(patches[3], other_patches[3])
    stored = torch.load(tmp_path / "model" / "models" / "model.pt")
    for weights in (second, {name: stored[name] for name in first}):
        torch.testing.assert_close(weights, first, rtol=0, atol=0)
    assert not list(run_folder(tmp_path / "model").rglob("*.npy"))


def test_ranks_share_the_scans_and_a_failure_stops_neither(model, phantoms, tmp_path):
    scans, out = shutil.copytree(phantoms / "images", tmp_path / "scans"), tmp_path / "out"
    (scans / "patient0.nii.gz").write_bytes((scans / "patient0.nii.gz").read_bytes()[:2000])
    status, errors = torchrun("-m", "monai_weaksup", "predict", model, scans, "--out", out)
    assert status != 0
    assert "patient0.nii.gz is truncated" in errors
    assert "other 7 of 8" in errors
    assert errors.count(" 4/4 ") == 2  # Each rank's progress bar.
    assert len(list(out.glob("*.nii.gz"))) == (out / "volumes.csv").read_text().count('.nii.gz"') == 7
