import json
import shutil

import pytest
import torch
import yaml
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.transforms import NormalizeIntensity

from monai_weaksup.data.phantom import make_phantom

NETWORK = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [8, 16], "strides": [2]}


def step(name, keys="image", **options):
    return {"_target_": name, "keys": keys, **options}


INFERENCE = {
    "imports": ["$import glob"],
    "bundle_root": ".",
    "dataset_dir": ".",
    "output_dir": "$@bundle_root + '/eval'",
    "device": "$torch.device('cpu')",
    "network_def": {"_target_": "UNet", **NETWORK},
    "network": "$@network_def.to(@device)",
    "preprocessing": {
        "_target_": "Compose",
        "transforms": [
            step("LoadImaged"),
            step("EnsureChannelFirstd"),
            step("Orientationd", axcodes="LPS", labels=None),
            step("Spacingd", pixdim=[2, 2, 2]),
            step("NormalizeIntensityd"),
        ],
    },
    "dataset": {
        "_target_": "Dataset",
        "data": "$[{'image': path} for path in sorted(glob.glob(@dataset_dir + '/*.nii.gz'))]",
        "transform": "@preprocessing",
    },
    "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [16, 16, 16]},
    "postprocessing": {
        "_target_": "Compose",
        "transforms": [
            step("Activationsd", "pred", softmax=True),
            step("Invertd", "pred", transform="@preprocessing", orig_keys="image", nearest_interp=False),
            step("AsDiscreted", "pred", argmax=True),
            step("SaveImaged", "pred", output_dir="@output_dir", output_postfix="", separate_folder=False),
        ],
    },
    "evaluator": {
        "_target_": "SupervisedEvaluator",
        "device": "@device",
        "val_data_loader": {"_target_": "DataLoader", "dataset": "@dataset"},
        "network": "@network",
        "inferer": "@inferer",
        "postprocessing": "@postprocessing",
        "val_handlers": [
            {
                "_target_": "CheckpointLoader",
                "load_path": "$@bundle_root + '/models/model.pt'",
                "load_dict": {"model": "@network"},
            }
        ],
    },
    "run": ["$@evaluator.run()"],
}
FORMATS = {
    "inputs": {"image": {"num_channels": 1}},
    "outputs": {"pred": {"num_channels": 3, "channel_def": {"0": "background", "1": "body", "2": "tail"}}},
}


@pytest.fixture(scope="session")
def trained_zoo_bundle(tmp_path_factory):
    """MONAI's default UNet, trained on phantoms at 2 mm, in a bundle that uses nothing of ours."""
    torch.manual_seed(0)
    root, network = tmp_path_factory.mktemp("zoo"), UNet(**NETWORK)
    phantoms = [make_phantom(seed) for seed in range(8)]
    images = torch.stack([NormalizeIntensity()(image.data).as_tensor() for image, _ in phantoms])
    labels = torch.stack([torch.from_numpy(mask.data)[None] for _, mask in phantoms])
    images, labels = (values.flip(2, 3)[..., ::2, ::2, ::2] for values in (images, labels))
    optimizer, loss = torch.optim.Adam(network.parameters(), 0.03), DiceCELoss(to_onehot_y=True, softmax=True)
    for _ in range(60):
        optimizer.zero_grad()
        loss(network(images), labels).backward()
        optimizer.step()
    for folder in ("configs", "models"):
        (root / folder).mkdir()
    torch.save({"model": network.state_dict()}, root / "models" / "model.pt")
    (root / "configs" / "inference.yaml").write_text(yaml.safe_dump(INFERENCE))
    (root / "configs" / "metadata.json").write_text(json.dumps({"network_data_format": FORMATS}))
    return root


@pytest.fixture
def zoo_bundle(trained_zoo_bundle, tmp_path):
    return shutil.copytree(trained_zoo_bundle, tmp_path / "zoo")
