"""Drawing labels and boxes over a slice, in about a millisecond, so that every case can have a picture."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops
from scipy import ndimage

from monai_weaksup.data.cases import Box
from monai_weaksup.io import Grid, Volume
from monai_weaksup.io.alignment import voxel_transform
from monai_weaksup.io.segments import class_colour
from monai_weaksup.plan import UNLABELLED
from monai_weaksup.reports.views import SliceGrid, box_grid

_BACKGROUND_STROKES = (0x56, 0xB4, 0xE9)  # Sky blue, from the palette of the first classes.
_PIXELS = 256  # Along the longer side, unless the view has more voxels than that.
_MOST_PIXELS = 1024
_REGION_OPACITY = 70  # Of 255.
_EDGE_STEPS = ((2, 0), (-2, 0), (0, 2), (0, -2))  # Outlines are two pixels wide.


class Picture(NamedTuple):
    """An image that a page embeds.

    Attributes:
        uri: Its bytes, as a data URI.
        caption: What it shows.
    """

    uri: str
    caption: str

    @classmethod
    def of(cls, content: bytes, media_type: str, caption: str) -> Picture:
        """Embed the content of an image file."""
        return cls(f"data:{media_type};base64,{b64encode(content).decode()}", caption)


def take_picture(
    view: SliceGrid, image: Volume, labels: Volume, boxes: Sequence[Box] = (), *, title: str = ""
) -> Picture:
    """Return what `draw` draws as a JPEG, under its title and the view's caption."""
    stream = BytesIO()
    draw(view, image, labels, boxes).save(stream, "JPEG", quality=85, subsampling=0)
    return Picture.of(stream.getvalue(), "image/jpeg", f"{title}: {view.caption}" if title else view.caption)


def draw(view: SliceGrid, image: Volume, labels: Volume, boxes: Sequence[Box] = ()) -> Image.Image:
    """Draw a view to scale: strokes opaque, regions tinted and outlined, and boxes as frames.

    Args:
        view: What to show.
        image: The scan, on any grid. Its first channel is shown.
        labels: Channel indices, on any grid. With `UNLABELLED` voxels they are drawn as strokes.
        boxes: Boxes, of which the view shows the cut through them.
    """
    size = _size(view.grid)
    grey = cut(view, Volume(image.data[0], image.affine), order=1)
    darkest, brightest = np.percentile(grey, [0.5, 99.5])
    white = 255 if brightest > darkest else 0
    levels = np.interp(grey, [darkest, brightest], [0, white]).astype(np.uint8)
    canvas = Image.fromarray(levels).resize(size, Image.Resampling.BICUBIC).convert("RGB")

    plane = cut(view, labels)
    is_sparse = labels.data.min() == UNLABELLED
    for channel in np.unique(plane[plane > (UNLABELLED if is_sparse else 0)]).tolist():
        region = _enlarge(plane == channel, size)
        opacity = region if is_sparse else _outline(region, _REGION_OPACITY)
        canvas.paste(channel_colour(channel), mask=opacity)
    for box in boxes:
        canvas.paste(channel_colour(box.channel), mask=_outline(_enlarge(_inside(box, view.grid), size), 0))
    return canvas


def cut(view: SliceGrid, volume: Volume, *, order: int = 0) -> np.ndarray:
    """Return the `(rows, columns)` of a view from `(X, Y, Z)` values, by a spline of that order."""
    transform, shape = voxel_transform(view.grid, volume.grid), view.grid.shape
    plane = ndimage.affine_transform(volume.data, transform, output_shape=shape, order=order, mode="nearest")
    return plane[..., 0]


def _size(view: Grid) -> tuple[int, int]:
    """Return the width and height in pixels. With fewer pixels than voxels, thin strokes would vanish."""
    extent_mm = (view.spacing * view.shape)[[1, 0]]
    pixels = np.clip(extent_mm.max() / view.spacing[:2].min(), _PIXELS, _MOST_PIXELS)
    width, height = np.ceil(np.round(pixels * extent_mm / extent_mm.max(), 3)).astype(int).tolist()
    return max(width, 1), max(height, 1)


def _inside(box: Box, view: Grid) -> np.ndarray:
    """Mark the voxels that a box reaches into, so that one thinner than a voxel still shows."""
    transform = voxel_transform(view, box_grid(box))[:3]
    rows, columns = np.ogrid[: view.shape[0], : view.shape[1]]
    reach = 0.5 + 0.49 * np.abs(transform[:, :3]).sum(axis=1)
    offsets = (down * rows + right * columns + origin for down, right, _, origin in transform)
    return np.all([np.abs(offset) <= limit for offset, limit in zip(offsets, reach, strict=True)], axis=0)


def _enlarge(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.NEAREST)


def _outline(region: Image.Image, fill: int) -> Image.Image:
    """Return an opacity that is full along the inside of the region's edge, and `fill` within."""
    (width, height), interior = region.size, region
    for x, y in _EDGE_STEPS:
        interior = ImageChops.darker(interior, region.crop((x, y, x + width, y + height)))
    opacity = region.copy()
    opacity.paste(fill, mask=interior)
    return opacity


def channel_colour(channel: int) -> tuple[int, ...]:
    """Return a channel's red, green and blue bytes, the same in every picture, legend and segmentation."""
    return class_colour(channel) if channel else _BACKGROUND_STROKES


def css_colours(channels: int) -> list[str]:
    """Return each channel's colour as `#rrggbb`."""
    return [f"#{bytes(channel_colour(channel)).hex()}" for channel in range(channels)]
