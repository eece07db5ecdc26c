import json

import pytest
import torch
import yaml
from monai.networks.nets import UNet

collect_ignore = ["stored"]  # One of its scripts runs only on an earlier release.

NETWORK = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [2, 2], "strides": [1]}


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


@pytest.fixture
def zoo_bundle(tmp_path):
    """MONAI's default UNet, in a bundle that uses nothing of ours.

    Its weights are set by hand, so that they are the same on every machine: what is bright is the body, and
    what is dark the tail.
    """
    root, network = tmp_path / "zoo", UNet(**NETWORK)
    first, last = network.model[0].conv, network.model[2].conv
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.zero_()
        first.weight[0], first.weight[1] = 0.1, -0.1
        first.weight[:, 0, 1, 1, 1] = torch.tensor([1, -1])
        network.model[0].adn.A.weight.fill_(0.25)
        last.weight[:2, 1:, 1, 1, 1] = 4 * torch.eye(2)
        last.bias[1:] = -4
    for folder in ("configs", "models"):
        (root / folder).mkdir(parents=True)
    torch.save({"model": network.state_dict()}, root / "models" / "model.pt")
    (root / "configs" / "inference.yaml").write_text(yaml.safe_dump(INFERENCE))
    (root / "configs" / "metadata.json").write_text(json.dumps({"network_data_format": FORMATS}))
    return root
