import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import monai_weaksup
from monai_weaksup.cli import main
from monai_weaksup.io import Volume, read_labels, write_volume


@pytest.fixture
def weaksup(monkeypatch, capsys):
    """Run a command, and return its exit status or message, and its standard output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["weaksup", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "monai_weaksup", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in result.stdout
    assert not {"torch", "monai", "numpy"} & {
        line.split("|")[-1].strip() for line in result.stderr.splitlines()
    }


@pytest.mark.usefixtures("small")
def test_the_commands_chain_from_masks_to_scores(weaksup, phantoms, tmp_path):
    images, labels, strokes = phantoms / "images", phantoms / "labels", tmp_path / "strokes"
    for command in (
        ("simulate", labels, "--images", images, "--out", strokes),
        ("complete", images / "patient0.nii.gz", strokes / "patient0.nii.gz", "--out", tmp_path / "mask.nii"),
        ("train", strokes / "dataset.yaml", "--out", tmp_path / "model", "--steps", 2),
        ("predict", tmp_path / "model", images, "--out", tmp_path / "out"),
    ):
        assert weaksup(*command)[0] == 0
    assert len(json.loads(weaksup("evaluate", tmp_path / "out", labels, "--json")[1])["cases"]) == 8
    assert "Mean Dice: 1.000" in weaksup("evaluate", labels, labels)[1]


def truncate(root):
    scan = root / "images" / "patient3.nii.gz"
    scan.write_bytes(scan.read_bytes()[:3000])


def add_unknown_value(root):
    mask = read_labels(root / "labels" / "patient3.nii.gz")
    write_volume(
        root / "labels" / "patient3.nii.gz", Volume(np.where(mask.data == 2, 7, mask.data), mask.affine)
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (truncate, ["patient3.nii.gz", "truncated"]),
        (add_unknown_value, ["patient3.nii.gz", "unknown label value 7"]),
        (lambda root: (root / "images" / "patient3.nii.gz").unlink(), ["patient3.nii.gz"]),
        (lambda root: (root / "dense.yaml").write_text("imagse: images"), ["dense.yaml", "'images'"]),
    ],
)
def test_bad_input_ends_in_one_message_and_leaves_no_model(weaksup, phantoms, tmp_path, damage, words):
    root = shutil.copytree(phantoms, tmp_path / "data")
    damage(root)
    message, _ = weaksup("train", root / "dense.yaml", "--out", tmp_path / "model", "--steps", 1)
    assert "\n" not in message
    assert all(word in message for word in words)
    assert not (tmp_path / "model").exists()


def test_check_asks_at_a_terminal_and_fails_on_an_error(weaksup, phantoms, tmp_path, monkeypatch):
    for kind in ("images", "labels"):
        shutil.copytree(phantoms / kind, tmp_path / "data" / kind)
    message, _ = weaksup("check", tmp_path / "data", "--out", tmp_path / "unasked")
    assert "is the value 0 unpainted" in message

    monkeypatch.setattr(sys, "stdin", io.StringIO("\n7\n2\n"))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    status, output = weaksup("check", tmp_path / "data", "--out", tmp_path / "out")
    assert (status, "0 errors" in output) == (0, True)
    assert "unlabelled: none" in (tmp_path / "out" / "dataset.yaml").read_text()

    truncate(tmp_path / "data")
    status, output = weaksup("check", tmp_path / "out" / "dataset.yaml", "--out", tmp_path / "out")
    assert (status, "patient3.nii.gz is truncated" in output) == (1, True)


def wrapped_by_monai():
    try:
        np.empty(2**60, np.uint8)
    except MemoryError as error:
        raise RuntimeError("applying transform") from error


def full_gpu():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    "exhaust",
    [lambda: bytes(2**60), lambda: torch.empty(2**60, dtype=torch.uint8), wrapped_by_monai, full_gpu],
)
def test_running_out_of_memory_ends_in_advice(weaksup, monkeypatch, exhaust):
    monkeypatch.setattr(monai_weaksup, "export", lambda *_, **__: exhaust())
    message, _ = weaksup("export", "model", "--out", "model.ts")
    assert message.startswith("Error: There is not enough memory. Close other programs")


def test_a_name_cannot_steer_the_terminal(weaksup, tmp_path):
    message, _ = weaksup("check", tmp_path / "\x1b[2J[red].yaml")
    assert r"\x1b[2J[red].yaml" in message
