"""From a trained bundle and a few annotated scans to a bundle for new classes, without training."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from monai_weaksup.bundle import Model
from monai_weaksup.bundle.destination import check_destination, delivering
from monai_weaksup.bundle.few_shot import save_few_shot
from monai_weaksup.bundle.files import check_format
from monai_weaksup.data import DatasetSpec, load_dataset
from monai_weaksup.data.annotations.missing_classes import undrawn_classes
from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.planning.ranges import describe_case, summarise_cases
from monai_weaksup.data.planning.statistics import measure_dataset
from monai_weaksup.data.planning.transfer import match_channels, with_windows_of
from monai_weaksup.data.plausible import ANY_SIZE, rounded
from monai_weaksup.data.sampling.store import prepare_case
from monai_weaksup.errors import InputError
from monai_weaksup.inference import FewShotInferer, PrototypeNetwork
from monai_weaksup.inference.few_shot.fitting import fit_support
from monai_weaksup.inference.few_shot.inferer import check_method
from monai_weaksup.inference.few_shot.support import draw_support
from monai_weaksup.plan import LabelSpace, Measured, Plan
from monai_weaksup.plan.preprocessing import thick_axis
from monai_weaksup.workflows.progress import Progress, silent

_FEWEST_VOXELS_ACROSS = 8
_UNEXPECTED_FACTOR = 5  # A volume this far outside the annotated ones is flagged.


def few_shot(
    model: Path | str,
    support: Path | str,
    *,
    out: Path | str,
    method: str = "combined",
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Plan:
    """Write a bundle that segments the classes of a few annotated scans, on a frozen model's features.

    Args:
        model: The folder of one of our bundles, trained for any classes. It is left untouched.
        support: A dataset file whose masks or strokes show the new classes. One to five scans are typical.
            Scans without an annotation are not read.
        out: The folder of the new bundle.
        method: `combined`, `mixture`, `prototypes`, `laplacianshot`, `tim`, `alpha-tim` or `repri`.
        device: Where the network runs. None prefers a GPU.
        overwrite: Replace the files of a bundle at `out`.
        progress: Told of each scan.

    Returns:
        The new bundle's plan.

    Raises:
        InputError: An argument or a file is wrong, or a class has no example. Nothing is written then.
    """
    check_method(method)
    check_format(Path(model))
    out = Path(out).resolve()
    check_destination(out, overwrite, source=Path(model))
    source, dataset = Model(model, device=device), load_dataset(support)
    backbone = getattr(source.network, "backbone", source.network)
    if not source.plan.describes(backbone):
        raise InputError(
            f"{model} holds a {type(backbone).__name__}, not the network that it was trained as."
        )
    if unused := ", ".join(key for key, value in dataset.choices if value):
        warnings.warn(
            f"Few-shot prepares scans for {model}, and ignores {unused} in {support}.", stacklevel=2
        )
    cases = tuple(case for case in dataset.cases if case.annotations)
    plan = _plan_for(replace(dataset, cases=cases), source.plan)
    descriptions = []

    def prepared() -> Iterator[PreparedCase]:
        undrawn = undrawn_classes(cases, dataset.classes)
        undrawn[undrawn.sum(1).argmin()] = False  # The background needs an example: the fullest annotation's.
        for done, case in enumerate(cases, start=1):
            ready = prepare_case(case, dataset.classes, plan, undrawn=undrawn[done - 1])
            descriptions.append(describe_case(ready))
            yield ready
            progress("Reading features", done, len(cases))

    network = PrototypeNetwork(backbone, len(dataset.classes), plan.network.feature_layers)
    network.to(source.device).eval()
    fit_support(network, draw_support(network, plan, prepared(), len(cases)))
    for name, bounds in plan.volume_priors.items():
        network.volume_ml[plan.classes.names.index(name) - 1] = torch.tensor(bounds)
    expected_ml = network.volume_ml.cpu().numpy() * [1 / _UNEXPECTED_FACTOR, _UNEXPECTED_FACTOR]
    ranges = summarise_cases(descriptions) | {"volume_ml": expected_ml.clip(*ANY_SIZE).tolist()}
    plan = replace(plan, measured=Measured(ranges=ranges))
    with delivering(out, overwrite, source=source.root):
        save_few_shot(out, network, FewShotInferer(plan, method, len(cases)), source=source.root)
    return plan


def _plan_for(dataset: DatasetSpec, source: Plan) -> Plan:
    """Prepare scans as the network is used to, unless their slices differ or the classes are too small."""
    facts = measure_dataset(dataset)
    has_other_slices = (thick_axis(facts.spacing) == 0) != source.preprocessing.thick_slices
    if has_other_slices or facts.smallest_mm < _FEWEST_VOXELS_ACROSS * min(source.preprocessing.spacing):
        source = source.with_preprocessing(axes=facts.axes, spacing=rounded(facts.spacing, digits=5))
    plan = replace(
        source,
        classes=LabelSpace(dataset.classes.names, dataset.classes.values),
        preprocessing=replace(
            source.preprocessing,
            channels=facts.channels,
            channel_endings=list(dataset.channels) or None,
            channel_order=match_channels(source, facts.channels, "model"),
        ),
        schedule=replace(source.schedule, methods=()),
        volume_priors=dataset.volume_priors,
        corrections=(),
    )
    return with_windows_of(source, plan)
