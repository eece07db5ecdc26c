"""Giving each annotation to its image."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.errors import InputError, first_few
from monai_weaksup.io import (
    channel_paths,
    find_scans,
    match_name,
    numbered_channels,
    referenced_series,
    scan_attribute,
    scan_name,
)


def find_images(inputs: Iterable[Path], channels: Sequence[str]) -> dict[str, Path]:
    """Return each scan's first channel by the case's name, which lacks the channel's ending."""
    ending = channels[0] if channels else ""
    scans = find_scans(inputs, channels=channels)
    for scan in scans:
        if not scan_name(scan).endswith(ending):
            raise InputError(f"{scan} is no channel: its name does not end in {ending}.")
    return dict(sorted((scan_name(scan).removesuffix(ending), scan) for scan in scans))


def evident_channels(inputs: Iterable[Path], annotations: Sequence[Path]) -> tuple[str, ...]:
    """Return nnU-Net's endings if all images have them and no annotation does, and else none."""
    names = {scan_name(scan) for scan in find_scans(inputs, channels=())}
    stems = {name.rpartition("_")[0] for name in names}
    endings = numbered_channels(len(names) // len(stems))
    is_numbered = names == {stem + ending for stem in stems for ending in endings}
    pairs_as_named = any(match_name(scan_name(annotation), names) for annotation in annotations)
    return endings if is_numbered and annotations and not pairs_as_named else ()


def make_cases(
    images: Mapping[str, Path],
    channels: Sequence[str],
    sources: Sequence[AnnotationSource],
    on_unpaired: Callable[[str], object] | None = None,
) -> list[Case]:
    """Return one case per image, with its channels and its annotations in the order given.

    If there is an `on_unpaired`, it gets the message on each annotation without an image, which is left out.

    Raises:
        InputError: An annotation has no image, or is an image.
    """
    owners = _by_reference([source.path for source in sources], images)
    strays = [s.path for s in sources if s.path not in owners and not match_name(scan_name(s.path), images)]
    if strays and (on_unpaired is None or len(strays) == len(sources)):
        raise _unpaired(strays, images)
    if on_unpaired:
        for path in strays:
            on_unpaired(str(_unpaired([path], images)))
    annotations: dict[str, list[AnnotationSource]] = {name: [] for name in images}
    for source in (source for source in sources if source.path not in strays):
        annotations[owners.get(source.path) or pair_with_image(source.path, images)].append(source)
    return [
        Case(name, image, tuple(annotations[name]), other_channels=tuple(channel_paths(image, channels)[1:]))
        for name, image in images.items()
    ]


def pair_with_image(annotation: Path, images: Mapping[str, Path]) -> str:
    """Return the name of the image that an annotation belongs to.

    Raises:
        InputError: No name fits, or the annotation is that image itself.
    """
    name = match_name(scan_name(annotation), images)
    if name is None:
        raise _unpaired([annotation], images)
    if annotation.samefile(images[name]):
        raise InputError(f"{annotation} is both an image and an annotation. Keep them in separate folders.")
    return name


def _by_reference(annotations: Iterable[Path], images: Mapping[str, Path]) -> dict[Path, str]:
    """Return the image of each DICOM SEG that references exactly one, whatever the file is called."""
    references = {path: series for path in annotations if (series := referenced_series(path))}
    if not references:
        return {}
    names: dict[str, list[str]] = {}
    for name, image in images.items():
        names.setdefault(scan_attribute(image, "SeriesInstanceUID"), []).append(name)
    return {path: names[series][0] for path, series in references.items() if len(names.get(series, ())) == 1}


def _unpaired(annotations: Sequence[Path], images: Mapping[str, Path]) -> InputError:
    first, *others = annotations
    more = f", nor do {first_few([path.name for path in others])}" if others else ""
    example = next(iter(images))
    advice = (
        f"An annotation's name starts with its image's, as in {example}.nii.gz or {example}_scribble.nii.gz."
    )
    if sum(match_name(name, {scan_name(first)}) is not None for name in images) > 1:
        advice = "If the images that start with its name are one scan, list their endings under 'channels'."
    return InputError(f"{first} pairs with no image{more}. {advice}")
