import os
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import settings
from monai.inferers import SimpleInferer
from scipy.stats import zscore

from monai_weaksup import simulate, train
from monai_weaksup.bundle.files import copy_template, write_plan
from monai_weaksup.data import Capacity
from monai_weaksup.data.synthetic.phantom import PHANTOM_CLASSES, make_phantom
from monai_weaksup.inference.adaptation.profile import measure_profile
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.io import Volume, write_volume
from plans import plan_with

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # Two workers share the cores, and so do the commands that they start.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("real_data") and not SHARED_DATA.is_dir():
        pytest.skip("needs the public scans in ../shared/data")


@pytest.fixture(autouse=True)
def _seeded():
    """Give each test the same random numbers, whichever tests ran before it."""
    torch.manual_seed(0)


def small_networks():
    """Let `train` plan a network that learns the phantoms in a fraction of the default one's time."""
    return patch.object(Capacity, "of", lambda *_: Capacity(20_000, np.inf, (16, 16, 24)))


@pytest.fixture
def small(monkeypatch):
    """Also measure the profile on the fewest scans, since it would take longer than a few steps."""
    monkeypatch.setattr("monai_weaksup.bundle.trained._LEAST_VOXELS", 0)
    with small_networks():
        yield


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
    """A bundle trained briefly on the phantoms' scribbles. Tests must copy it before they change it.

    Its weights differ between processors and releases of torch. Rely on it to find the phantoms' organ, and
    take `threshold_model` for what a network makes of any other scan.
    """
    out = tmp_path_factory.mktemp("trained") / "model"
    with small_networks():
        train(phantoms / "scribbles" / "dataset.yaml", out=out, steps=120, device="cpu")
    return out


@pytest.fixture(scope="session")
def make_balls():
    """Make a scan with a bright ball and a dark one, and its mask. `noise` is a share of their contrast."""

    def make(seed, noise=0.05):
        rng = np.random.default_rng(seed)
        position = np.moveaxis(np.indices((32, 40, 32)), 0, -1) - (15.5, 19.5, 15.5)
        labels = np.zeros(position.shape[:3], np.uint8)
        for value, centre in ((1, (0, 9, 0)), (2, (0, -9, 0))):
            labels[np.linalg.norm(position - centre, axis=-1) < rng.uniform(7.5, 8.5)] = value
        image = 100 * (np.choose(labels, [3, 4, 2]) + rng.normal(0, noise, labels.shape))
        return Volume(np.float32(image)[None], np.eye(4)), Volume(labels, np.eye(4))

    return make


@pytest.fixture(scope="session")
def threshold_model(make_balls, tmp_path_factory):
    """A bundle for `make_balls` whose weights are set by hand, and so are the same on every machine.

    A voxel is `body` from 1.2 standard deviations above the scan's mean, and `tail` from as far below.
    """
    root = tmp_path_factory.mktemp("thresholds") / "model"
    plan = plan_with(class_names=["background", "body", "tail"], class_values=[0, 1, 2], filters=[4, 4, 4])
    network = plan.network.build(1, 3).eval()
    images = torch.stack([torch.from_numpy(zscore(make_balls(seed)[0].data, None)) for seed in range(3)])
    set_thresholds(network, images)
    profile = measure_profile(
        (Scan(image[None], plan.preprocessing.spacing, SimpleInferer()) for image in images), network
    )
    copy_template("scribble_unet", root)
    write_plan(root, plan_with(plan, profile=profile))
    (root / "models").mkdir()
    torch.save(network.state_dict(), root / "models" / "model.pt")
    return root


@torch.no_grad()
def set_thresholds(network, images):
    """Make a `DynUNet` carry the bright and the dark part of its input along its finest skip connection."""
    for parameter in network.parameters():
        parameter.zero_()
    first, last, identity = network.input_block, network.upsamples[-1].conv_block, torch.eye(2)
    width = network.filters[0]
    first.conv1.conv.weight[:2, 0, 1, 1, 1] = torch.tensor([1, -1])
    first.conv2.conv.weight[:2, :2, 1, 1, 1] = identity
    last.conv1.conv.weight[:2, width : width + 2, 1, 1, 1] = identity
    last.conv2.conv.weight[:2, :2, 1, 1, 1] = identity
    network.output_block.conv.conv.weight[1:, :2, 0, 0, 0] = 5 * identity
    network.output_block.conv.conv.bias[1:] = -5 * 1.2

    def change_nothing(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3, 4))
        norm.running_mean[:], norm.running_var[:] = mean, variance
        norm.bias[:], norm.weight[:] = mean, (variance + norm.eps).sqrt()

    with ExitStack() as hooks:
        for norm in (first.norm1, first.norm2, last.norm1, last.norm2):
            hooks.enter_context(norm.register_forward_pre_hook(change_nothing))
        network(images)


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
