from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from monai_weaksup import simulate, train
from monai_weaksup.data.phantom import PHANTOM_CLASSES, make_phantom
from monai_weaksup.io import Volume, write_volume

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("real_data") and not SHARED_DATA.is_dir():
        pytest.skip("needs the public scans in ../shared/data")


@pytest.fixture(scope="session")
def shared_data():
    return SHARED_DATA


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """A folder of small phantoms with `images`, `labels`, `scribbles` and a dataset file for each."""
    root = tmp_path_factory.mktemp("phantoms")
    for seed in range(8):
        for kind, volume in zip(("images", "labels"), make_phantom(seed), strict=True):
            write_volume(root / kind / f"patient{seed}.nii.gz", volume)
    simulate(root / "labels", images=root / "images", out=root / "scribbles", class_names=PHANTOM_CLASSES)
    (root / "dense.yaml").write_text(
        "images: images\nannotations: labels\nclasses: {body: 1, tail: 2}\nunlabelled: none\n"
    )
    return root


@pytest.fixture(scope="session")
def model(phantoms, tmp_path_factory):
    """A bundle trained briefly on the phantoms' scribbles. Tests must copy it before they change it."""
    out = tmp_path_factory.mktemp("trained") / "model"
    train(phantoms / "scribbles" / "dataset.yaml", out=out, steps=120, device="cpu")
    return out


@pytest.fixture
def make_dataset(tmp_path):
    """Write pairs of image and annotation, in which -1 is unpainted, and return their dataset file."""

    def make(pairs, affine=None, classes="{background: 0, a: 1}", extra=""):
        affine = np.eye(4) if affine is None else affine
        for index, (image, annotation) in enumerate(pairs):
            write_volume(tmp_path / "images" / f"c{index}.nii", Volume(np.float32(image)[None], affine))
            write_volume(tmp_path / "strokes" / f"c{index}.nii", Volume(np.int16(annotation), affine))
        path = tmp_path / "dataset.yaml"
        path.write_text(f"images: images\nannotations: strokes\nclasses: {classes}\nunlabelled: -1\n{extra}")
        return path

    return make
