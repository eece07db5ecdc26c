"""Write a tiny bundle of each kind that commit 3a68289 could make, and what each predicted there.

    PYTHONPATH=CHECKOUT_OF_3a68289 python tests/bundle/stored/make_3a68289.py

`commit_3a68289.zip` holds the bundles, a scan for each in `scans`, and its probabilities in `expected`.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from monai_weaksup.data.phantom import PHANTOM_CLASSES, make_phantom

from monai_weaksup import adapt, few_shot, simulate, train
from monai_weaksup.bundle import Model
from monai_weaksup.bundle.files import copy_template
from monai_weaksup.data import planning
from monai_weaksup.io import Volume, write_volume

HERE = Path(__file__).parent
DENSE = "annotations: labels\nclasses: {body: 1, tail: 2}\nunlabelled: none\n"
SCANS = {"ct": "ct", "channels": "channels", "adapted": "noisy"}


def write_data(data: Path) -> None:
    for seed in range(4):
        image, labels = make_phantom(seed)
        scaled = (image.data - image.data.mean()) / image.data.std()
        hounsfield = 150 * scaled
        hounsfield[..., :3] = -1000
        noisy = scaled + np.random.default_rng(seed).normal(0, 0.5, scaled.shape)
        kinds = {"mr": 20 * scaled + 100, "ct": hounsfield, "noisy": 20 * noisy + 100}
        kinds["channels"] = np.concatenate([hounsfield, 100 - 20 * scaled])
        for kind, values in kinds.items():
            write_volume(data / kind / f"{seed}.nii.gz", Volume(np.int16(values), image.affine))
        write_volume(data / "labels" / f"{seed}.nii.gz", labels)
    for kind in ("mr", "ct", "channels"):
        modality = "" if kind == "mr" else "modality: ct"
        (data / f"{kind}.yaml").write_text(f"images: {kind}\n{DENSE}{modality}")
    for kind in ("scribbles", "boxes"):
        simulate(data / "labels", images=data / "mr", out=data / kind, kind=kind, class_names=PHANTOM_CLASSES)


def write_bundles(data: Path, root: Path) -> None:
    planning.Capacity.of_cpu = lambda *minutes: planning.Capacity(8000, np.inf, (3, 3, 3))
    planning.fastest_precision = lambda device: "float32"
    train(data / "scribbles", out=root / "scribble", steps=120)
    train(data / "boxes", out=root / "constrained", steps=20)
    train(data / "ct.yaml", out=root / "ct", steps=40)
    train(data / "channels.yaml", out=root / "channels", steps=40)
    train(data / "mr.yaml", out=root / "fine_tuned", steps=5, source=root / "scribble")
    few_shot(root / "scribble", data / "mr.yaml", out=root / "few_shot")
    print(adapt(root / "scribble", data / "noisy", out=root / "adapted", method="lame"))
    shutil.unpack_archive(HERE / "format_1.zip", root)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        data, root = Path(scratch, "data"), Path(scratch, "bundles")
        write_data(data)
        write_bundles(data, root)
        for folder in list(root.glob("*.run")):
            shutil.rmtree(folder)
        names = [bundle.name for bundle in root.iterdir()]
        for folder in ("scans", "expected"):
            (root / folder).mkdir()
        for name in names:
            scan = root / "scans" / f"{SCANS.get(name, 'mr')}.nii.gz"
            shutil.copy(data / SCANS.get(name, "mr") / "0.nii.gz", scan)
            result = Model(root / name, probabilities=True).predict(scan)
            np.savez_compressed(
                root / "expected" / name,
                scan=scan.name,
                labels=result["pred"].numpy(),
                probabilities=result["probabilities"].numpy()[:, ::4, ::4, ::4],
            )
        shutil.rmtree(root / "format_1")
        for name in ("scribble_unet", "constrained_unet", "source_free_adapt"):
            copy_template(name, root / name)
        shutil.make_archive(str(HERE / "commit_3a68289"), "zip", root)
