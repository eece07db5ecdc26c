"""Try the recipe where one compact MR structure would mislead: scattered lesions, and many organs in CT.

    python benchmarks/other_anatomy.py DATA [--steps N]

`DATA` holds `ms_lesions`, and the chest CT comes with `slicerio`. Each is one scan, with simulated
scribbles on one part and scores from the rest: one hemisphere of the brain, and every other block of four
CT slices. The full masks of the same part show what its labels can teach.
"""

from __future__ import annotations

import argparse
import tempfile
from importlib.resources import files
from pathlib import Path

import nrrd
import numpy as np
import yaml
from ablation import ISLANDS_KEPT, train_variants
from nibabel.affines import from_matvec

from monai_weaksup.bundle import Model
from monai_weaksup.data.synthetic.annotations import simulate_scribbles
from monai_weaksup.io import Volume, read_image, read_labels, write_volume


def brain(data: Path) -> tuple[Volume, np.ndarray, np.ndarray]:
    """Return the scan, its full mask, and the part that may be annotated."""
    image = read_image(data / "ms_lesions" / "flair.nii.gz")
    truth = read_labels(data / "ms_lesions" / "lesions.nii.gz").data
    return image, truth, np.indices(truth.shape)[0] < len(truth) // 2


def chest() -> tuple[Volume, np.ndarray, np.ndarray]:
    image, header = nrrd.read(str(files("slicerio") / "data" / "CTChest4.nrrd"))
    truth, _ = nrrd.read(str(files("slicerio") / "data" / "Segmentation.seg.nrrd"))
    affine = np.diag([-1, -1, 1, 1]) @ from_matvec(header["space directions"].T, header["space origin"])
    return Volume(image[None].astype(np.float32), affine), truth, np.indices(truth.shape)[2] // 4 % 2 == 0


def write_dataset(folder: Path, image: Volume, annotation: np.ndarray) -> Path:
    write_volume(folder / "images" / "scan.nii", image)
    write_volume(folder / "annotations" / "scan.nii", Volume(annotation, image.affine))
    classes = {"background": 0} | {f"class_{value}": value for value in range(1, annotation.max() + 1)}
    content = {"images": "images", "annotations": "annotations", "classes": classes, "unlabelled": -1}
    (folder / "dataset.yaml").write_text(yaml.safe_dump(content))
    return folder / "dataset.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    print("| Scan | Labels | Variant | Mean Dice | Per class |\n|---|---|---|---|---|")
    for title, (image, truth, part) in {"MS brain": brain(args.data), "Chest CT": chest()}.items():
        strokes = simulate_scribbles(Volume(truth, image.affine), np.random.default_rng(0))
        runs = {"scribbles": (strokes, ["default", "strokes only"]), "masks": (truth, ["default"])}
        for kind, (labels, variants) in runs.items():
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                dataset = write_dataset(folder, image, np.where(part, labels.astype(np.int16), -1))
                for name, bundle in train_variants(dataset, variants, folder, steps=args.steps):
                    if name != ISLANDS_KEPT:
                        found = Model(bundle).predict(folder / "images" / "scan.nii")["pred"][0].numpy()
                        pairs = [(found[~part] == v, truth[~part] == v) for v in range(1, truth.max() + 1)]
                        dice = [2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]
                        each = ", ".join(f"{value:.2f}" for value in dice)
                        print(f"| {title} | {kind} | {name} | {np.mean(dice):.3f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
