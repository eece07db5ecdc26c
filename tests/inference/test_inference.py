import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor

from monai_weaksup.inference import PrepareImaged, RestoreLabelsd, VolumeInferer
from monai_weaksup.inference.islands import drop_islands
from monai_weaksup.io import Grid
from plans import plan_with

GRID = Grid((30, 6, 6), np.eye(4))


@given(st.tuples(*[st.integers(1, 40)] * 3))
def test_windows_cover_any_volume_within_their_limit(shape):
    windows = []

    def network(window):
        windows.append(window.shape[2:])
        return torch.cat([window, -window], 1)

    image = torch.randn(1, 1, *shape, generator=torch.Generator().manual_seed(0))
    logits = VolumeInferer(plan_with(patch_size=(8, 8, 8)), window_features=16 * 4096)(image, network)
    torch.testing.assert_close(logits, torch.cat([image, -image], 1))
    assert all(np.prod(window) <= 4096 and not np.mod(window, 4).any() for window in windows)


def test_probabilities_are_resampled_rather_than_labels_and_classes_keep_their_values():
    plan = plan_with(class_values=(0, 300), spacing=(4, 4, 4))
    data = PrepareImaged(plan)({"image": MetaTensor(torch.rand(16, 8, 8), affine=np.diag([-1.0, 1, 1, 1]))})
    foreground = torch.tensor([0.99, 0.99, 0.45, 0.01]).view(4, 1, 1).expand(4, 2, 2)
    restored = RestoreLabelsd(plan, probabilities=True)(
        {**data, "pred": torch.stack([1 - foreground, foreground]).log()}
    )
    # The probability falls below a half just before the third coarse centre, not at that voxel's edge.
    assert restored["pred"][0, :, 0, 0].tolist() == [0] * 6 + [300] * 10
    torch.testing.assert_close(restored["probabilities"].as_tensor().sum(0), torch.ones(16, 8, 8))


def test_small_islands_go_to_the_next_class_and_large_ones_stay():
    labels = torch.zeros(30, 6, 6, dtype=torch.long)
    labels[:6], labels[9:13], labels[16, 0, 0], labels[20:25], labels[22, 2, 2] = 1, 1, 1, 2, 1
    logits = 5.0 * torch.nn.functional.one_hot(labels).movedim(-1, 0)
    logits[0] += 1
    logits[2, 20:25] += 2
    drop_islands(logits, [{"channels": [1], "island_ml": 1}], GRID)
    labels[16, 0, 0], labels[22, 2, 2] = 0, 2
    assert torch.equal(logits.argmax(0), labels)


def test_a_large_false_region_cannot_displace_the_structure():
    logits = torch.zeros(2, 30, 6, 6)
    logits[0], logits[1, :20], logits[1, 25:27] = 1, 2, 2
    expected = logits.argmax(0)
    drop_islands(logits, [{"channels": [1], "island_ml": 0.036}], GRID)
    assert torch.equal(logits.argmax(0), expected)
