"""Saying which scans to annotate next, and where."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from nibabel.affines import apply_affine

from monai_weaksup.bundle import Model
from monai_weaksup.data import Case, load_dataset
from monai_weaksup.data.annotations.read import read_annotation, read_case_image
from monai_weaksup.data.dataset.load import FILE_NAMES
from monai_weaksup.data.dataset.patients import with_patients
from monai_weaksup.errors import InputError
from monai_weaksup.inference.doubt import Spot, find_spots, measure_doubt
from monai_weaksup.inference.scan_selection import Likeness, choose_typical, distances_between
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.io import Volume, channel_paths, find_scans, read_grid, scan_name, write_points
from monai_weaksup.io.receipts import Output
from monai_weaksup.plan import LabelSpace
from monai_weaksup.workflows.progress import Progress, silent


@dataclass(frozen=True)
class Suggestion:
    """A scan to annotate.

    Attributes:
        case: Its name.
        image: Its file or DICOM folder.
        stands_for: Without a model: how many scans are more like it than like any other that is suggested
            or annotated, itself included.
        doubt: With a model: the Dice loss that the prediction expects of itself. It ranks scans, and is no
            measure of accuracy.
        spots: With a model: where to paint, the most doubtful first.
        markups: The file that holds those spots for 3D Slicer, if one was written.
    """

    case: str
    image: Path
    stands_for: int | None = None
    doubt: float | None = None
    spots: tuple[Spot, ...] = ()
    markups: Path | None = None


def suggest(
    inputs: Path | str | Iterable[Path | str],
    *,
    count: int = 5,
    model: Path | str | None = None,
    slices: int = 3,
    out: Path | str | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Suggestion]:
    """Choose the scans to annotate next: typical and diverse ones, or those that a model doubts most.

    Without a model, the suggestions complement the scans that have any annotation. With one, scans with a
    full mask are passed over, and so are the places that have a stroke. Patients take turns. A scan that
    cannot be used is left out with a warning.

    Args:
        inputs: A dataset file, or scans and folders of scans, which then count as not annotated.
        count: The most scans to suggest.
        model: The folder of a trained bundle.
        slices: With a model, the most slices to suggest per scan.
        out: With a model, a folder in which to write each scan's spots as Slicer markups.
        device: Where the model runs. None prefers a GPU.
        overwrite: Replace markups in `out`.
        progress: Told of each scan.

    Returns:
        The suggestions, the most useful first.

    Raises:
        InputError: An argument or a file is wrong, or nothing is left to annotate. Nothing is written then.
    """
    if min(count, slices) < 1:
        raise InputError(f"The numbers of scans and slices must be at least 1, got {count} and {slices}.")
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    if model is None:
        if out is not None:
            raise InputError("Markups show where a model is unsure, so --out needs --model.")
        return _most_typical(_read_cases(paths, None)[0], count, progress)
    loaded = Model(model, device=device, probabilities=True)
    cases, classes = _read_cases(paths, loaded.plan.channel_endings)
    cases = _require_some([c for c in cases if all(s.unlabelled is not None for s in c.annotations)])
    if out is None:
        return _most_doubted(cases, classes, loaded, slices, progress)[:count]
    outputs = {case.name: _markups_of(case, Path(out)).require_replaceable(overwrite) for case in cases}
    suggestions = _most_doubted(cases, classes, loaded, slices, progress)[:count]
    return [_with_markups(each, outputs[each.case]) for each in suggestions]


def _read_cases(
    paths: Sequence[Path], channels: Sequence[str] | None
) -> tuple[list[Case], LabelSpace | None]:
    """Return the cases of a dataset file with its classes, or else a case for each scan."""
    if not any(map(_is_dataset, paths)):
        cases = [
            Case(scan_name(scan), scan, other_channels=tuple(channel_paths(scan, channels)[1:]))
            for scan in find_scans(paths, channels=channels)
        ]
        return with_patients(cases, None), None
    if len(paths) > 1:
        raise InputError("Give either one dataset file, or scans and folders of scans.")
    dataset = load_dataset(paths[0])
    held_out = {case.patient for case in dataset.validation}
    return [case for case in dataset.cases if case.patient not in held_out], dataset.classes


def _is_dataset(path: Path) -> bool:
    is_named_so = path.suffix.lower() in {Path(name).suffix for name in FILE_NAMES}
    return is_named_so or any((path / name).is_file() for name in FILE_NAMES)


def _require_some(candidates: list[Case]) -> list[Case]:
    if not candidates:
        raise InputError(
            "No scan is left to annotate. Add scans, or pass --model to improve on those that have strokes."
        )
    return candidates


def _usable(
    cases: Sequence[Case], read: Callable[[Case], Volume], task: str, progress: Progress
) -> Iterator[tuple[Case, Volume]]:
    """Yield each case with what `read` makes of it. Warn of those that it refuses, and raise if all are."""
    failures = []
    for done, case in enumerate(cases, start=1):
        try:
            yield case, read(case)
        except InputError as error:
            failures.append(str(error))
        progress(task, done, len(cases))
    if len(failures) == len(cases):
        raise InputError("\n".join(failures))
    for failure in failures:
        warnings.warn(f"Left out: {failure}", stacklevel=2)


def _most_typical(candidates: Sequence[Case], count: int, progress: Progress) -> list[Suggestion]:
    _require_some([case for case in candidates if not case.annotations])
    cases, scans = [], []
    for case, scan in _usable(candidates, read_case_image, "Reading scans", progress):
        cases.append(case)
        scans.append(Likeness.of(scan))
        if len(scans[-1].contrast) != len(scans[0].contrast):
            raise InputError(f"{case.image} and {cases[0].image} differ in their number of image channels.")
    chosen = choose_typical(
        distances_between(scans),
        min(count, len(_require_some([case for case in cases if not case.annotations]))),
        patients=[case.patient for case in cases],
        annotated=[index for index, case in enumerate(cases) if case.annotations],
    )
    return [Suggestion(cases[i].name, cases[i].image, stands_for=members) for i, members in chosen.items()]


def _most_doubted(
    cases: Sequence[Case], classes: LabelSpace | None, model: Model, slices: int, progress: Progress
) -> list[Suggestion]:
    """Rank the cases that leave any doubt: each patient's most doubted one, then their second, and so on."""

    def predict(case: Case) -> Volume:
        return as_volume(model.predict(case.image)["probabilities"])

    scored = []
    for case, probabilities in _usable(cases, predict, "Predicting", progress):
        painted = None if classes is None else read_annotation(case, classes, probabilities.grid) >= 0
        doubt = measure_doubt(probabilities, painted)
        if spots := find_spots(doubt, probabilities, model.plan.classes.names, slices):
            scored.append((float(doubt.sum()), case, tuple(spots)))
    turns, ranked = Counter[str](), []
    for total, case, its_spots in sorted(scored, key=lambda item: -item[0]):
        ranked.append((turns[case.patient], Suggestion(case.name, case.image, doubt=total, spots=its_spots)))
        turns[case.patient] += 1
    return [suggestion for _, suggestion in sorted(ranked, key=lambda item: item[0])]


def _markups_of(case: Case, out: Path) -> Output:
    return Output(out / f"{case.name}_suggested.mrk.json", "suggest")


def _with_markups(suggestion: Suggestion, output: Output) -> Suggestion:
    """Write the spots, under labels that name no class, so that they cannot pass for an annotation."""
    to_slicer = read_grid(suggestion.image).to_slicer
    points = {
        f"{n}: {' or '.join(spot.classes)}?": apply_affine(to_slicer, spot.position)
        for n, spot in enumerate(suggestion.spots, 1)
    }
    with output.writing() as staged:
        write_points(staged, "Paint here", points)
    return replace(suggestion, markups=output.path)
