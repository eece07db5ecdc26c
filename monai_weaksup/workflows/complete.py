"""From one scan's strokes to its full mask, without training."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from monai_weaksup.data.annotations import read_annotation
from monai_weaksup.data.cases import MAX_LABEL_VALUE, AnnotationSource, Case, Classes
from monai_weaksup.data.completion import complete_strokes
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_image, read_labels, refuse_existing, write_volume
from monai_weaksup.ops import random_walker

_MOST_VALUES = 256


@dataclass(frozen=True)
class Completion:
    """How the strokes were read.

    Attributes:
        unlabelled: The value of unpainted voxels.
        background: The value of background strokes, if there were any.
    """

    unlabelled: int
    background: int | None


def complete(
    image: Path | str,
    annotation: Path | str,
    *,
    out: Path | str,
    model: Path | str | None = None,
    background: int | None = None,
    unlabelled: int | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
) -> Completion:
    """Spread strokes over their scan with the random walker, or correct a model's prediction by them.

    Args:
        image: The scan.
        annotation: Its strokes, as a label map.
        out: The mask to write, on the scan's grid. Background is 0 and the other classes keep their values.
        model: A trained bundle. The strokes then use its class values, and need only mark its mistakes.
        background: The value of background strokes. By default it is 0 if that was painted, else the
            one value that `model` has no class for, else the value that surrounds the others.
        unlabelled: The value of unpainted voxels. By default it is the one that fills most of the file.
        device: Where the model runs. None prefers a GPU.
        overwrite: Replace `out`, unless it is one of the inputs.

    Raises:
        InputError: A file is unusable, or what its values mean is not clear.
    """
    image, annotation, out = Path(image), Path(annotation), Path(out)
    scan, (painted, unlabelled) = read_image(image), _painted_values(annotation, unlabelled)
    if out.exists() and (out.samefile(image) or out.samefile(annotation)):
        raise InputError(f"{out} is one of the inputs. Write the mask to another file.")
    refuse_existing([out], overwrite)
    case = Case(image.name, image, (AnnotationSource(annotation, unlabelled),))
    if background is None and 0 in painted:
        background = 0
    if model is None:
        mask, background = _spread(scan, case, painted, background)
    else:
        mask, background = _correct(scan, case, painted, background, Path(model), device)
    write_volume(out, Volume(mask, scan.affine), like=image)
    return Completion(unlabelled, background)


def _painted_values(annotation: Path, unlabelled: int | None) -> tuple[list[int], int]:
    """Return the values of the strokes, and the value of the rest."""
    labels = read_labels(annotation).data.ravel()
    if unlabelled is None:
        unlabelled = int(np.median(labels[:: len(labels) // 10_007 + 1]))
    strokes = labels[labels != unlabelled]
    painted = np.unique(strokes).tolist()
    if len(painted) > _MOST_VALUES or not all(0 <= value <= MAX_LABEL_VALUE for value in painted):
        raise InputError(f"{annotation} has {len(painted)} values from {painted[0]} up. Is it an image?")
    if len(strokes) > len(labels) / 2 and unlabelled in labels:
        raise InputError(f"No value fills most of {annotation}. Say which is unpainted, with --unlabelled.")
    return painted, unlabelled


def _spread(scan: Volume, case: Case, painted: list[int], background: int | None) -> tuple[np.ndarray, int]:
    """Return the mask that the strokes alone give, and the background's value."""
    path = case.annotations[0].path
    if len(painted) < 2 or background not in (None, *painted):
        raise InputError(
            f"{path} has strokes of the values {painted}. Paint a structure and the background too."
        )
    if background is None:
        background = _surrounding_value(path, painted)
    values = (0, *(value for value in painted if value != background))
    seeds = read_annotation(case, Classes(tuple(map(str, values)), values, background), scan.grid)
    channels, _ = complete_strokes(scan.data, seeds, spacing=scan.grid.spacing)
    return np.array(values, np.min_scalar_type(max(values))).take(channels), background


def _surrounding_value(annotation: Path, painted: list[int]) -> int:
    """Return the value whose strokes pass around all the others, which need only hold within slices."""
    labels = read_labels(annotation).data
    voxels = {value: np.argwhere(labels == value) for value in painted}
    for value, own in voxels.items():
        others = np.concatenate([voxels[other] for other in painted if other != value])
        low, high = np.percentile(others, [5, 95], axis=0)
        margins = np.minimum(low - own.min(0), own.max(0) - high)
        if margins.min() >= 0 and np.count_nonzero(margins > 0) >= 2:
            return value
    raise InputError(f"No strokes in {annotation} surround the others. Say which are the --background.")


def _correct(
    scan: Volume,
    case: Case,
    painted: list[int],
    background: int | None,
    model: Path,
    device: str | torch.device | None,
) -> tuple[np.ndarray, int | None]:
    """Return a model's prediction as the strokes correct it, and the background's value."""
    from monai_weaksup.bundle import Model  # Importing MONAI takes longer than completing a scan.

    loaded = Model(model, device=device, probabilities=True)
    names, values = loaded.plan.classes.names, loaded.plan.classes.values
    if background is None:
        background = next((value for value in painted if value not in values), None)
    if taken := {background, case.annotations[0].unlabelled} & set(values[1:]):
        raise InputError(f"{taken.pop()} is a class of {model}, so it cannot mean background or unpainted.")
    seeds = read_annotation(case, Classes(names, values, background), scan.grid)
    corrected = random_walker(
        torch.from_numpy(scan.data),
        torch.from_numpy(seeds),
        num_classes=len(values),
        spacing=tuple(scan.grid.spacing),
        prior=loaded.predict(case.image)["probabilities"].as_tensor(),
    )
    return np.array(values, np.int32)[corrected.max(0).indices.numpy()], background
