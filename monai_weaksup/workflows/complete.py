"""From one scan's strokes to its full mask, without training."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.annotations.standalone import Palette, read_palette
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.data.preprocessing.blank import require_content
from monai_weaksup.data.propagation.from_strokes import complete_strokes
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_image, require_writable, scan_name, write_labels
from monai_weaksup.io.receipts import Output, folder_lock
from monai_weaksup.ops import random_walker
from monai_weaksup.plan import LabelSpace
from monai_weaksup.reports.volume_table import VOLUMES, Row, VolumeTable

if TYPE_CHECKING:
    from monai_weaksup.bundle import Model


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
    model: Model | Path | str | None = None,
    background: int | None = None,
    unlabelled: int | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
) -> Completion:
    """Spread strokes over their scan with the random walker, or correct a model's prediction by them.

    Args:
        image: The scan.
        annotation: Its strokes: a label map, a segmentation or markups.
        out: The mask to write, on the scan's grid and in the format of its suffix. Background is 0 and
            the other classes keep their values.
        model: A trained bundle's folder, or a `Model` with probabilities. The strokes then use its class
            values or names, and need only mark its mistakes.
        background: The value of background strokes. By default it is 0 if that was painted, else that of
            strokes named so, else the one that `model` has no class for, else the one around the rest.
        unlabelled: The value of unpainted voxels. By default it is the one that fills most of the file.
        device: Where the model runs. None prefers a GPU.
        overwrite: Replace an earlier mask or prediction at `out`, unless somebody has changed it.

    Raises:
        InputError: A file is unusable, or what its values mean is not clear.
    """
    image, annotation, out = Path(image), Path(annotation), Path(out)
    scan, palette = read_image(image), read_palette(annotation, scan_name(image), unlabelled)
    if out.exists() and (out.samefile(image) or out.samefile(annotation)):
        raise InputError(f"{out} is one of the inputs. Write the mask to another file.")
    output = Output(out, "complete").require_replaceable(overwrite, also_of=["predict"])
    _, row = _find_row(out)
    if row and output.content and row["case"] != scan_name(image):
        raise InputError(f"{out} is the prediction of {row['case']}, not of {image}. Choose another file.")
    require_writable(out, like=image)
    require_content(scan.data, image)
    case = Case(scan_name(image), image, (AnnotationSource(annotation, palette.unlabelled),))
    if background is None:
        background = palette.background
    if model is None:
        classes = palette.classes(background)
        seeds = read_annotation(case, classes, scan.grid)
        channels, _ = complete_strokes(scan.data, seeds, spacing=scan.grid.spacing)
    else:
        classes, channels = _correct(scan, case, palette, background, model, device)
    mask = Volume(classes.decode(channels), scan.affine)
    with output.writing() as staged:
        write_labels(staged, mask, like=image, names=classes.names_by_value)
        output.require_untouched()
        _clear_row(out)
    return Completion(palette.unlabelled, classes.painted_background)


def _find_row(mask: Path) -> tuple[VolumeTable | None, dict[str, str] | None]:
    """Return the table of the predictions around a mask, and the mask's row, as far as they exist."""
    try:
        table = VolumeTable(mask.with_name(VOLUMES))
    except InputError:  # Then it is somebody else's table.
        return None, None
    return table, table.find_file(mask.name)


def _clear_row(mask: Path) -> None:
    """In a folder of predictions, take the volumes of the mask that is being replaced out of the table."""
    with folder_lock(mask.parent):
        table, row = _find_row(mask)
        if table and row:
            table.fill(row, Row(row["case"], mask.name, {}, "Corrected. Run `predict` again to measure it."))
            table.save()


def _correct(
    scan: Volume,
    case: Case,
    palette: Palette,
    background: int | None,
    model: Model | Path | str,
    device: str | torch.device | None,
) -> tuple[LabelSpace, np.ndarray]:
    """Return a model's classes, and its prediction of their channels as the strokes correct it."""
    from monai_weaksup.bundle import Model  # Importing MONAI takes longer than completing a scan.

    loaded = model if isinstance(model, Model) else Model(model, device=device, probabilities=True)
    names, values = loaded.plan.classes.names, loaded.plan.classes.values
    if palette.is_named:
        if background in palette.names:
            names = (palette.names[background], *names[1:])
    else:
        if background is None:
            background = next((value for value in palette.names if value not in values), None)
        if taken := {background, palette.unlabelled} & set(values[1:]):
            raise InputError(
                f"{taken.pop()} is a class of {loaded.root}, so it cannot mean background or unpainted."
            )
    classes = LabelSpace(names, values, background)
    seeds = read_annotation(case, classes, scan.grid)
    prediction = loaded.predict(case.image)
    for flag in prediction["flags"]:
        warnings.warn(f"{case.name}: {flag}", stacklevel=3)
    corrected = random_walker(
        torch.from_numpy(scan.data),
        torch.from_numpy(seeds),
        num_classes=len(values),
        spacing=tuple(scan.grid.spacing),
        prior=prediction["probabilities"].as_tensor(),
    )
    return classes, classes.most_likely(corrected, axis=0).numpy()
