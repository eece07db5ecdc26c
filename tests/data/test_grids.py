import numpy as np
import pytest

from monai_weaksup.data.annotations.standalone import read_palette
from monai_weaksup.data.grids import sample_voxels
from monai_weaksup.io import Volume, write_volume


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("step", [3, 4, 5])
def test_a_sample_holds_regular_slices_in_their_true_share(axis, step):
    on_slice = np.indices((60, 60, 60))[axis] % step == 0
    assert sample_voxels(on_slice, 10_000).mean() == pytest.approx(1 / step, abs=0.02)


@pytest.mark.parametrize("shape", [(32, 32, 32), (48, 48, 32), (64, 64, 48)])
def test_labels_on_every_fourth_slice_leave_the_rest_unlabelled(tmp_path, shape):
    labels = np.full(shape, 9)
    labels[..., ::4] = 0
    labels[10:20, 10:20, ::4] = 1
    write_volume(tmp_path / "a.nii", Volume(labels, np.eye(4)))
    assert read_palette(tmp_path / "a.nii", "a", None).unlabelled == 9
