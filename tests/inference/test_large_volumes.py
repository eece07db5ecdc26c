import numpy as np
import torch

from monai_weaksup.bundle import Model
from monai_weaksup.inference import inferer


def test_logits_kept_in_half_precision_give_the_same_prediction(model, phantoms, monkeypatch):
    scan, loaded = phantoms / "images" / "patient0.nii.gz", Model(model, device="cpu", probabilities=True)
    loaded.inferer.inferer.window_voxels = 32 * 24 * 32
    exact = loaded.predict(scan)
    monkeypatch.setattr(inferer, "_MOST_EXACT_LOGITS", 0)
    with torch.no_grad():
        assert loaded.inferer(exact["image"][None], loaded.network).dtype == torch.float16
    lean = loaded.predict(scan)
    assert np.mean(lean["pred"].numpy() == exact["pred"].numpy()) > 0.999
    # Rounding may tip a tied voxel into an island, whose class is then ruled out altogether.
    both = np.stack([lean["probabilities"].numpy(), exact["probabilities"].numpy()])
    is_decided = both.max(1).min(0) > 0.55
    assert is_decided.mean() > 0.98
    np.testing.assert_allclose(*both[:, :, is_decided], atol=0.05)
