"""Change one part of the default recipe at a time, and train each variant for the same steps.

    python benchmarks/ablation.py DATASET.yaml VAL [--steps N] [--seed N] [--only NAME ...] [--constrained]

`VAL` holds `images` and `labels`. Every variant has the small network that a two-minute budget gets.
`--constrained` varies the recipe for seeds, boxes and descriptors instead.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from monai.bundle import ConfigWorkflow

from monai_weaksup import evaluate, predict
from monai_weaksup.bundle import Model
from monai_weaksup.bundle.files import copy_template, write_plan
from monai_weaksup.data import Capacity, load_dataset, make_plan
from monai_weaksup.plan import Measured


def weigh(**weights: float) -> dict[str, object]:
    return {f"objective#weights#{term}": weight for term, weight in weights.items()}


def swap(term: str, loss: str) -> dict[str, object]:
    return {f"objective#terms#{term}#_target_": f"monai_weaksup.losses.{loss}"}


def local(loss: str, weight: float) -> dict[str, object]:
    return swap("crf", loss) | {"objective#weights#crf#weight": weight}


def long_range(loss: str, weight: float) -> dict[str, object]:
    scales = {"sigma_mm": "$8 * min(@plan.preprocessing.spacing)", "sigma_intensity": 0.3}
    return {"objective#terms#crf": scales} | local(loss, weight)


ISLANDS_KEPT = "islands kept"  # The default's weights, so it needs no training of its own.
VARIANTS: dict[str, dict[str, object]] = {
    "default": {},
    "strokes only": weigh(strokes=1, propagated=0),
    "strokes and gated CRF": weigh(strokes=1, propagated=0) | local("GatedCRFLoss", 10),
    "strokes, implied background and gated CRF": weigh(strokes=1)
    | swap("propagated", "ImpliedBackgroundLoss")
    | local("GatedCRFLoss", 10),
    "with gated CRF": local("GatedCRFLoss", 3),
    "with Laplacian": local("LaplacianLoss", 3),
    "with self-labelling": local("SelfLabellingLoss", 1),
    "with dense CRF": long_range("DenseCRFLoss", 1),
    "with kernel cut": long_range("KernelCutLoss", 1),
    "AdamW for Muon": {"optimizer#_target_": "torch.optim.AdamW", "optimizer#lr": 3e-3},
}
BARRIER: dict[str, object] = {"penalty#_target_": "monai_weaksup.losses.LogBarrier"}
CONSTRAINED: dict[str, dict[str, object]] = {
    "quadratic": {},
    "barrier": BARRIER,
    "barrier at a tenth of the weight": BARRIER
    | {"objective#weights#bounds#weight": 0.1, "objective#weights#boxes#weight": 0.01},
    "no constraints": weigh(bounds=0, boxes=0),
    "no propagated labels": weigh(propagated=0),
}


def train_variants(
    dataset_file: Path, names: Iterable[str], folder: Path, *, steps: int, seed: int = 0
) -> Iterator[tuple[str, Path]]:
    """Yield the name and the trained bundle of each variant."""
    logging.disable(logging.INFO)  # MONAI logs to standard output, where the table goes.
    dataset = load_dataset(dataset_file)
    plan = make_plan(dataset, steps=steps, seed=seed, capacity=Capacity.of_cpu(core_minutes=4))
    for name in names:
        bundle = folder / name
        copy_template("scribble_unet", bundle)
        write_plan(bundle, plan)
        workflow = ConfigWorkflow(
            str(bundle / "configs" / "train.json"),
            bundle_root=str(bundle),
            dataset_file=dataset_file,
            cache_dir=folder / "cases",
            **{"train#handlers": [], **(VARIANTS | CONSTRAINED)[name]},
        )
        workflow.initialize()
        workflow.run()
        workflow.finalize()
        yield name, bundle
        if name == "default":
            write_plan(bundle, replace(Model(bundle).plan, measured=Measured()))
            yield ISLANDS_KEPT, bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=VARIANTS | CONSTRAINED)
    parser.add_argument("--constrained", action="store_true")
    args = parser.parse_args()
    names = args.only or (CONSTRAINED if args.constrained else VARIANTS)
    print("| Variant | Mean Dice |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, bundle in train_variants(args.dataset, names, folder, steps=args.steps, seed=args.seed):
            predict(bundle, args.val / "images", out=folder / "predictions", overwrite=True)
            print(
                f"| {name} | {evaluate(folder / 'predictions', args.val / 'labels').mean_dice:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
