"""Write a tiny bundle of the present format, trained on phantoms, beside this script.

    python tests/bundle/stored/make.py

Run it when the format version rises. The file of a released format must never be made again.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from monai.bundle import run

from monai_weaksup import export
from monai_weaksup.bundle import FORMAT_VERSION
from monai_weaksup.bundle.files import copy_template, write_plan
from monai_weaksup.data import load_dataset, make_plan
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io import write_volume
from monai_weaksup.plan.network import unet_spec

if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        root, dataset = Path(scratch, "model"), Path(scratch, "dataset.yaml")
        for seed in range(12):
            for kind, volume in zip(("images", "labels"), make_phantom(seed), strict=True):
                write_volume(Path(scratch, kind, f"{seed}.nii"), volume)
        dataset.write_text(
            "images: images\nannotations: labels\nclasses: {body: 1, tail: 2}\nunlabelled: none"
        )
        plan = make_plan(load_dataset(dataset), steps=600)
        copy_template("scribble_unet", root)
        plan = replace(plan, network=unet_spec(filters=[3, 3, 3]))
        write_plan(root, plan.with_schedule(patch_size=[24] * 3, precision="float32"))
        run(config_file=str(root / "configs/train.json"), bundle_root=str(root), dataset_file=str(dataset))
        export(root, out=(archive := Path(scratch, f"format_{FORMAT_VERSION}.zip")))
        shutil.copy(archive, Path(__file__).parent)  # Without the export's receipt.
