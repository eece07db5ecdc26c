import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from scipy import ndimage

from monai_weaksup.io import Volume
from monai_weaksup.reports.overlay import save_overlay


def largest_patch(path, colour):
    """Return the rows and columns of the largest area of one colour, which is not the legend's."""
    areas, _ = ndimage.label(np.abs(imread(path)[..., :3] - to_rgb(colour)).max(axis=-1) < 0.01)
    return ndimage.find_objects(areas)[np.bincount(areas.ravel())[1:].argmax()]


def test_strokes_are_shown_upright_and_to_scale_on_their_own_slice(tmp_path):
    strokes = np.full((20, 7, 10), -1)
    strokes[2:10, 5, 1:5], strokes[12:18, 5, 6:9] = 1, 0
    image = Volume(np.zeros((1, *strokes.shape), np.float32), np.diag([-1, 1, 2, 1]))
    save_overlay(tmp_path / "out.png", image, {"$x^$": strokes}, ["background", "_a$b^$"])
    rows, columns = largest_patch(tmp_path / "out.png", "#e69f00")
    background_rows, background_columns = largest_patch(tmp_path / "out.png", "#56b4e9")
    assert rows.stop - rows.start == pytest.approx(columns.stop - columns.start, abs=2)
    assert background_rows.stop < rows.start
    assert background_columns.stop < columns.start


@pytest.mark.parametrize("value", [-1, 0, 11])
def test_a_flat_scan_with_empty_panels_or_many_classes_is_drawn(tmp_path, value):
    image = Volume(np.ones((1, 8, 8, 1), np.float32), np.eye(4))
    save_overlay(tmp_path / "out.png", image, {"panel": np.full((8, 8, 1), value)}, list("abcdefghijkl"))
    assert imread(tmp_path / "out.png").ndim == 3
