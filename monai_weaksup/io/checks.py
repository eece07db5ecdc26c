"""What every file must satisfy, whichever format it is in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import numpy as np

from monai_weaksup.errors import InputError

MAX_VOXELS = 2**31
"""The most values that one scan may hold: four times a whole-body CT of 512x512x2048."""

# Labels that were stored with a scale factor come back slightly off their whole numbers.
_LABEL_TOLERANCE = 0.01
_PARSER_FAILURES = (OSError, EOFError, ValueError, OverflowError, RecursionError)


@contextmanager
def explain_failure(path: Path, kind: str, *failures: type[Exception]) -> Iterator[None]:
    """Turn the usual errors of a parser, and its own `failures`, into an `InputError` that names the file."""
    expected = _PARSER_FAILURES + failures
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # What is not finite gets its own message.
            yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except MemoryError as error:
        raise InputError(
            f"{path} does not fit in this computer's memory. Crop it, or close other programs."
        ) from error
    except expected as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path} is truncated, corrupt or not {kind} ({cause.rstrip('.')}).") from error


def require_sane_header(path: Path, shape: Sequence[int], affine: np.ndarray) -> None:
    """Refuse a header whose shape, with any axes beyond the third, or whose affine describes no scan."""
    size = "x".join(map(str, shape))
    if len(shape) < 2 or min(shape) < 1 or math.prod(shape[5:]) > 1:
        raise InputError(f"{path} has shape {size}, which is not a 2D or 3D image.")
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{path} declares {size} voxels, more than the limit of {MAX_VOXELS:,}.")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no usable geometry: its affine is singular or not finite.")


def refuse_time_series(path: Path, volumes: int | str) -> NoReturn:
    """Raise the `InputError` for a scan that holds several volumes."""
    raise InputError(f"{path} is a time series of {volumes} volumes. Save each as a scan of its own.")


def require_finite(path: Path, data: np.ndarray) -> None:
    """Refuse NaN and infinity."""
    if count := data.size - np.count_nonzero(np.isfinite(data)):
        raise InputError(f"{path} has NaN or infinite values in {count:,} of its voxels. Replace them.")


def fill_padding(path: Path, channel: np.ndarray) -> None:
    """Replace the NaN around a field of view by the lowest value in it, and refuse any other."""
    if np.isfinite(channel).all():
        return
    from scipy import ndimage

    missing = np.isnan(channel)
    if missing.all():
        raise InputError(f"{path} has a channel that is NaN in all its voxels.")
    channel[missing] = np.nanmin(channel)
    require_finite(path, channel)
    missing = missing.squeeze()
    enclosed = missing & ndimage.binary_fill_holes(~missing, np.ones((3,) * missing.ndim))
    if enclosed.any():
        raise InputError(
            f"{path} has NaN in {np.count_nonzero(enclosed):,} voxels inside its field of view. "
            "Replace them. Only NaN that reaches the edge of a scan counts as padding."
        )


def whole_numbers(path: Path, labels: np.ndarray) -> np.ndarray:
    """Return labels of any type as integers, and refuse fractions."""
    if labels.dtype.kind != "f":
        return labels
    require_finite(path, labels)
    rounded = np.rint(labels)
    invalid = (np.abs(labels - rounded) > _LABEL_TOLERANCE) | (np.abs(rounded) >= 2**31)
    if invalid.any():
        raise InputError(
            f"{path} is not a label map: it has fractional or huge values, such as {labels[invalid][0]:g}. "
            "Is it an image, or was it resampled with interpolation?"
        )
    return rounded.astype(np.int32)
