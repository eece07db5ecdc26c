import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.data.preprocessing.layout import Layout
from monai_weaksup.io import Grid
from monai_weaksup.plan import Plan
from monai_weaksup.plan.preprocessing import slice_axis, thick_axis
from plans import plan_with

orientations = st.builds(
    lambda order, signs: np.column_stack([order, signs]),
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)


def oblique(seed, spacing):
    return from_matvec(Rotation.random(random_state=seed).as_matrix() * spacing, [5, -3, 8])


def world_coordinates(grid):
    return np.moveaxis(apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)


@given(st.integers(0, 999), orientations, st.sampled_from([(1, 1, 1), (6, 1, 1)]))
def test_the_network_sees_the_same_however_a_scan_is_stored(seed, orientation, spacing):
    plan = plan_with(axes="SRA", spacing=spacing)
    scan = nib.Nifti1Image(
        np.random.default_rng(seed).random((9, 8, 4), np.float32), oblique(seed, (1.4, 1.2, 5))
    )
    seen = []
    for stored in (scan, scan.as_reoriented(orientation)):
        layout = Layout.of(Grid(stored.shape, stored.affine), plan)
        seen.append(layout.apply(torch.from_numpy(stored.get_fdata(dtype=np.float32)[None].copy())))
        assert np.linalg.det(layout.grid.affine) > 0, "the anatomy was mirrored"
    torch.testing.assert_close(*seen)


@given(st.integers(0, 999))
def test_values_stay_where_they_are_in_the_world(seed):
    scan = Grid((9, 8, 7), oblique(seed, (2, -1.5, 1.7)))
    layout, original = Layout.of(scan, Plan()), world_coordinates(scan)
    moved = layout.apply(torch.from_numpy(original).float())
    inner = np.s_[:, 1:-1, 1:-1, 1:-1]
    np.testing.assert_allclose(moved[inner], world_coordinates(layout.grid)[inner], atol=1e-3)
    restored = layout.restore_axes(torch.cat(list(layout.restore_slabs(moved)), 1))
    np.testing.assert_allclose(restored[inner], original[inner], atol=0.15)


@given(st.integers(0, 999))
def test_thick_slices_come_first_and_are_not_blended_at_any_angle(seed):
    layout = Layout.of(Grid((20, 22, 5), oblique(seed, (1, 1, 8))), plan_with(axes="SRA", spacing=(10, 1, 1)))
    assert (layout.order[0], layout.shape[0]) == (2, 5)


@pytest.mark.parametrize(
    ("spacing", "shape", "across", "thick"),
    [
        ((1, 1, 1), (9, 9, 9), 2, None),
        ((2, 1, 1), (9, 9, 9), 0, None),
        ((1, 5, 1), (9, 9, 9), 1, 1),
        ((0.5, 1, 1), (1, 9, 9), 0, 0),
    ],
)
def test_the_slice_axis(spacing, shape, across, thick):
    assert (slice_axis(spacing, shape), thick_axis(spacing, shape)) == (across, thick)
