import numpy as np
import pytest
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance, compute_surface_dice
from scipy import ndimage

from monai_weaksup.data.metrics import score_masks
from monai_weaksup.io import Grid


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(20, 18, 9), (30, 24)])
def test_scores_equal_monais(seed, shape):
    noise = np.random.default_rng(seed).standard_normal((2, *shape))
    masks = np.digitize(ndimage.gaussian_filter(noise, (0.6, *[2] * len(shape))), [0, 0.03])
    grid = Grid((*shape, 1)[:3], np.diag([0.8, 1.1, 3, 1]))
    scores = score_masks(*masks.reshape(2, *grid.shape), grid, tolerance_mm=1.5)
    assert list(scores) == [1, 2]
    spacing = grid.spacing[: len(shape)].tolist()
    for value, score in scores.items():
        pair = torch.from_numpy(masks == value)[:, None, None]
        hausdorff = compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing)
        surface_dice = compute_surface_dice(*pair, [1.5], include_background=True, spacing=spacing)
        assert score.dice == pytest.approx(compute_dice(*pair).item())
        assert score.hausdorff95_mm == pytest.approx(hausdorff.item(), rel=1e-5)
        assert score.surface_dice == pytest.approx(surface_dice.item())
