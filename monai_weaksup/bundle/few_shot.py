"""Writing the bundle that few-shot segmentation results in."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from monai_weaksup.bundle.files import (
    INFERENCE_CONFIGS,
    METADATA,
    README,
    TEMPLATE,
    copy_files,
    copy_template,
    save_weights,
    update_config,
    write_plan,
)
from monai_weaksup.inference import FewShotInferer, PrototypeNetwork

_DESCRIPTION = (
    "Prototypes on a frozen 3D U-Net, made with monai_weaksup. Research software, not a medical device."
)
_CARD = """# Few-shot U-Net

{description}

It needs the `monai_weaksup` package. Its configs are code, as in any MONAI bundle, so run only bundles
that you trust. Segment a folder of scans, with either command, from inside this folder:

```sh
weaksup predict . SCANS --out PREDICTIONS
python -m monai.bundle run --config_file configs/inference.json --dataset_dir SCANS --output_dir PREDICTIONS
```

## This model

- **Output:** {classes}
- **Method:** {method}, which is `few_shot_method` in `configs/inference.json`
- **Annotated scans:** {shots}. It holds statistics of their features and volumes, and no voxel or name.
- **Accuracy:** Not recorded here. Score it on full masks from your own scanner before relying on it.
"""


def save_few_shot(out: Path, network: PrototypeNetwork, inferer: FewShotInferer, *, source: Path) -> None:
    """Write a bundle that predicts with this network and inferer, under the licence of the bundle `source`.

    It is the U-Net's template with those two exchanged, and without the configs for training.
    """
    plan = inferer.plan
    backbone_classes = plan.network.count_classes(network.backbone)
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        copy_template(TEMPLATE.name, root)
        copy_files(source, root, only=(file.relative_to(source) for file in source.glob("LICENSE")))
        _drop_training(root)
        update_config(
            root / INFERENCE_CONFIGS[0],
            few_shot_method=inferer.method,
            backbone=f"$@plan.network.build(len(@plan.preprocessing.channels), {backbone_classes})",
            network_def={
                "_target_": "monai_weaksup.inference.PrototypeNetwork",
                "backbone": "@backbone",
                "classes": "$len(@plan.classes.names)",
                "feature_layers": "$@plan.network.feature_layers",
            },
            inferer={
                "_target_": "monai_weaksup.inference.FewShotInferer",
                "plan": "@plan",
                "method": "@few_shot_method",
                "shots": inferer.shots,
            },
        )
        update_config(
            root / METADATA,
            name="Few-shot U-Net",
            task="3D segmentation from a few annotated scans",
            description=_DESCRIPTION,
            changelog={"0.1.0": _DESCRIPTION},
        )
        write_plan(root, plan)
        classes = ", ".join(f"{value} for {name}" for value, name in plan.classes.names_by_value.items())
        card = _CARD.format(
            description=_DESCRIPTION, classes=classes, method=inferer.method, shots=inferer.shots
        )
        (root / README).write_text(card, "utf-8")
        save_weights(network, root)
        copy_files(root, out)
    _drop_training(out)  # Those of a model that was replaced would train another network into this bundle.


def _drop_training(root: Path) -> None:
    for name in ("train.json", "multi_gpu_train.json"):
        (root / METADATA).with_name(name).unlink(missing_ok=True)
