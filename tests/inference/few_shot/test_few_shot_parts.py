import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from torch.nn import functional as F

from monai_weaksup.inference import PrototypeNetwork
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.views import View
from monai_weaksup.inference.few_shot import features
from monai_weaksup.inference.few_shot.fitting import _clusters, fit_support
from monai_weaksup.inference.few_shot.methods import mixture
from monai_weaksup.inference.few_shot.network import BACKGROUND_PROTOTYPES
from monai_weaksup.inference.few_shot.published import _Tsallis
from monai_weaksup.inference.few_shot.query import Query
from monai_weaksup.inference.few_shot.support import Support, _vary
from monai_weaksup.losses import Context
from plans import plan_with

PLAN = plan_with(filters=(4, 6, 8), patch_size=(8, 8, 8))


def make_network():
    torch.manual_seed(0)
    backbone = PLAN.network.build(1, 2)
    network = PrototypeNetwork(backbone, 3, PLAN.network.feature_layers).eval()
    for buffer in network.buffers(recurse=False):
        buffer.normal_()
    return network


@torch.no_grad()
def test_the_finest_features_are_those_that_the_backbone_classifies():
    network, image = make_network(), torch.randn(1, 1, 8, 12, 8)
    decoded = network.feature_maps(image)[0][:, PLAN.network.arguments["filters"][0] :]
    torch.testing.assert_close(network.backbone.output_block(decoded), network.backbone(image))


@settings(max_examples=6)
@given(st.tuples(*[st.integers(1, 13)] * 3))
@torch.no_grad()
def test_features_at_points_are_those_of_the_whole_scan(shape):
    network = make_network()
    scan = features.Features(network, PLAN, torch.randn(1, 1, *shape))
    embedded = scan.at(torch.ones(shape).nonzero()) @ network.projection + network.offset
    dense = scan.logits(lambda z: z)[0].flatten(1).T
    torch.testing.assert_close(dense, embedded - embedded.amax(1, keepdim=True), atol=1e-3, rtol=1e-3)


def test_each_point_of_a_large_scan_is_read_from_its_own_window(monkeypatch):
    monkeypatch.setattr(features, "_WINDOW_FEATURES", 1)
    network, image = make_network(), torch.randn(1, 1, 16, 8, 8)
    points = torch.tensor([[15, 2, 3], [1, 7, 0]])
    first = features.Features(network, PLAN, image[:, :, :8]).at(points[1:])
    last = features.Features(network, PLAN, image[:, :, 8:]).at(points[:1] - torch.tensor([8, 0, 0]))
    torch.testing.assert_close(features.Features(network, PLAN, image).at(points), torch.cat([last, first]))


def test_the_classifier_gives_the_posterior_of_a_gaussian_mixture():
    network = make_network()
    points = torch.randn(5, network.prototypes.shape[1])
    densities = [stats.multivariate_normal(centre).logpdf(points) for centre in network.prototypes.numpy()]
    members = special.softmax(np.transpose(densities) + network.log_shares.numpy(), axis=1)
    expected = np.column_stack([members[:, :-2].sum(1), members[:, -2:]])
    np.testing.assert_allclose(network.classify(points).softmax(1), expected, atol=1e-5)


def test_a_rare_class_is_found_between_two_kinds_of_background():
    network = make_network()
    labels, places = torch.tensor([0, 0, 1, 2]).repeat(300), torch.tensor([-6.0, 6, 0, 12]).repeat(300)
    points = places[:, None] + torch.randn(1200, len(network.projection))
    weights = F.normalize(torch.where(labels == 0, 100.0, 1.0), p=1, dim=0)
    fit_support(network, Support(points, labels, weights, torch.tensor([[1.0, torch.nan], [4, 3]])))
    assert network.classify(points @ network.projection + network.offset).argmax(1).equal(labels)
    torch.testing.assert_close(network.centroid_shares.sum(1), torch.tensor([200.0, 1, 1]) / 202)
    torch.testing.assert_close(network.volume_ml, torch.tensor([[1.0, 4], [3, 3]]))


@given(st.integers(1, 300))
def test_no_stored_mean_singles_out_a_few_voxels(count):
    points = torch.randn(count, 3, generator=torch.Generator().manual_seed(count)) ** 3
    assert _clusters(points, 16).unique(return_counts=True)[1].min() >= min(count, 20)


@given(st.integers(0, 100), st.sampled_from([(1, 1, 1), (8, 1, 1.2)]))
def test_points_follow_their_anatomy_into_a_view(number, spacing):
    image = torch.zeros(1, 1, 21, 21, 21)
    image[..., 11:14, 6:9, 12:15] = 1
    scan = Scan(image, spacing, None)
    seen, points = _vary(
        scan, np.array([[12, 7, 13]]), View.draw(scan, number), np.random.default_rng(number)
    )
    mass = (seen - seen.min())[0, 0].numpy()
    centre = np.average(np.indices(mass.shape).reshape(3, -1), axis=1, weights=mass.ravel())
    np.testing.assert_allclose(points[0], centre, atol=0.15)


@pytest.mark.parametrize("alpha", [1, 2])
def test_entropies_count_the_masked_voxels_only(alpha):
    logits, mask = torch.randn(1, 3, 1, 7), torch.arange(7).view(1, 1, 1, 7) > 2
    p = logits.softmax(1)[0, :, 0, 3:].numpy()
    entropy = stats.entropy if alpha == 1 else lambda p: (p * (1 - p)).sum(0)  # Gini's impurity.
    for of_mean, expected in ((False, entropy(p).mean()), (True, entropy(p.mean(1)))):
        value = _Tsallis(alpha, of_mean=of_mean).evaluate(Context(logits, mask=mask))
        assert float(value) == pytest.approx(expected, rel=1e-4)


def test_volumes_are_moved_into_their_range_but_nothing_is_invented():
    network = make_network()
    network.volume_ml[:] = torch.tensor([0.4, 0.6])
    logits = torch.zeros(1, 3, 10, 10, 10)
    logits[0, 1], logits[0, 2] = torch.linspace(-12, 8, 1000).view(10, 10, 10), -1
    matched = Query(network, PLAN, logits[:, :1], (2, 1, 1)).expecting(logits).match_volumes(logits)
    assert 0.002 * matched.softmax(1)[0, 1].sum() == pytest.approx(0.6, abs=0.01)
    assert not (matched.argmax(1) == 2).any()


@pytest.mark.parametrize(
    ("prototype", "slabs", "expected"),
    [
        pytest.param(10, [0, 9, 10, 11], [0, 1, 1, 1], id="the structure"),
        pytest.param(10, [0, 7, 7, 7], [0, 1, 1, 1], id="a fainter one"),
        pytest.param(10, [0, 20, 20, 20], [0, 1, 1, 1], id="a stronger one"),
        pytest.param(10, [0, 5.5, 5.5, 5.5], [0, 0, 0, 0], id="a look-alike"),
        pytest.param(10, [10, 5.5, 5.5, 5.5], [1, 0, 0, 0], id="a small structure beside a look-alike"),
        pytest.param(3, [0, 1.6, 1.6, 1.6], [0, 1, 1, 1], id="a class that overlaps the background"),
    ],
)
def test_a_find_that_is_barely_nearer_to_its_class_than_to_the_background_is_dropped(
    prototype, slabs, expected, monkeypatch
):
    """A voxel's one feature is its intensity, and the background's prototypes are at 0."""
    network, image = make_network(), torch.tensor(slabs).float().repeat_interleave(6).expand(1, 1, 6, 6, 24)
    network.prototypes.zero_()[-2:, 0] = torch.tensor([prototype, -10])
    network.log_shares[:-2], network.log_shares[-2:] = -np.log(BACKGROUND_PROTOTYPES), 0
    network.volume_ml[:] = torch.tensor([0.2, 0.7])  # From one slab to three.
    embedded = F.pad(image.movedim(1, -1), (0, network.prototypes.shape[1] - 1))
    monkeypatch.setattr(Query, "logits", lambda _, head: head(embedded).movedim(-1, 1))
    labels = mixture(Query(network, PLAN, image.contiguous(), (1, 1, 1)), shots=1).argmax(1)
    assert labels[0, 3, 3, 3::6].tolist() == expected
