import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SimpleInferer, SlidingWindowInferer
from monai.networks.nets import DynUNet, SegResNet, SwinUNETR, UNet
from scipy.stats import zscore
from torch import nn

from monai_weaksup import InputError
from monai_weaksup.bundle import Model
from monai_weaksup.inference import AdaptiveInferer
from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.procedure import METHODS as PROCEDURES
from monai_weaksup.inference.adaptation.search import Variant
from monai_weaksup.inference.adaptation.settings import RegionSettings, SearchSettings

METHODS = ["auto", "norm", "tent", "adami", "shape", "lame"]


def swin_unetr():
    pytest.importorskip("einops")
    return SwinUNETR(1, 2, depths=(1, 1, 1, 1), feature_size=12, spatial_dims=2)


NETWORKS = {
    "instance norm without parameters": (lambda: UNet(3, 1, 2, (4, 8), (2,)), (16, 16, 16)),
    "batch norm": (
        lambda: DynUNet(3, 1, 3, [3] * 3, [1, 2, 2], [2, 2], [4] * 3, norm_name="batch"),
        (16, 16, 16),
    ),
    "group norm": (lambda: SegResNet(3, 8, 1, 2, blocks_down=(1, 1), blocks_up=(1,)), (16, 16, 16)),
    "layer norm": (swin_unetr, (64, 64)),
    "no norm, in 2D": (lambda: nn.Conv2d(1, 2, 3, padding=1), (24, 24)),
}


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def entropy(logits):
    return torch.distributions.Categorical(logits=logits.movedim(1, -1)).entropy().mean()


def dice(logits, labels):
    found = logits.argmax(1)[0].numpy()
    return np.mean(
        [
            2 * np.sum((found == k) & (labels == k)) / (np.sum(found == k) + np.sum(labels == k))
            for k in (1, 2)
        ]
    )


def prepared(scan):
    return torch.from_numpy(zscore(scan.data, None))[None]


@pytest.fixture
def unguarded(monkeypatch):
    """Untrained networks give nothing that the guard would accept."""
    monkeypatch.setattr(Guard, "objection", lambda *_: None)
    monkeypatch.setattr("monai_weaksup.inference.adaptation.auto.SEARCH", SearchSettings(least_stability=0))


@pytest.mark.usefixtures("unguarded")
@pytest.mark.parametrize("name", NETWORKS)
def test_tent_lowers_the_entropy_of_any_network_and_leaves_it_untouched(name):
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    network, image, inferer = make().eval(), noise(1, 1, *shape), AdaptiveInferer(SimpleInferer(), "tent")
    weights = copy.deepcopy(network.state_dict())
    with torch.inference_mode():
        adapted = inferer(image.clone(), network)
        start = AdaptiveInferer(SimpleInferer(), "norm")(image, network)
    assert "steps of entropy minimisation" in str(inferer.records[0])
    assert entropy(adapted) < entropy(start)
    torch.testing.assert_close(network.state_dict(), weights, atol=0, rtol=0)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in network.parameters())


@pytest.mark.usefixtures("unguarded")
@pytest.mark.parametrize("method", METHODS)
def test_a_scans_result_depends_on_no_other_scan(method):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv3d(1, 4, 3, padding=1), nn.BatchNorm3d(4), nn.Conv3d(4, 2, 1))
    images, inferer = noise(2, 1, 12, 12, 12), AdaptiveInferer(SlidingWindowInferer(8), method)
    together = inferer(images, network)
    assert [record.is_adapted for record in inferer.records] == [True, True]
    torch.testing.assert_close(inferer(images[1:], network), together[1:], atol=0, rtol=0)
    assert network.training


@pytest.mark.usefixtures("unguarded")
@pytest.mark.parametrize(("prior", "direction"), [((0.01, 0.02), -1), ((3.9, 4.0), 1)])
@pytest.mark.parametrize("method", ["adami", "shape"])
def test_a_stated_prior_moves_the_volume_towards_it_in_millilitres(method, prior, direction):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv3d(1, 2, 1), nn.InstanceNorm3d(2)).eval()
    network[0].weight.data = torch.tensor([1.0, -1.0]).view(2, 1, 1, 1, 1)
    image = MetaTensor(noise(1, 1, 8, 8, 8), affine=torch.diag(torch.tensor([2.0, 2, 2, 1])))  # 4.1 mL.
    adapted = AdaptiveInferer(SimpleInferer(), method, volume_priors={"1": prior})(image, network)
    assert torch.sign(adapted.softmax(1)[:, 1].mean() - network(image).softmax(1)[:, 1].mean()) == direction
    torch.testing.assert_close(adapted.affine, image.affine)


@pytest.mark.parametrize("channels", [1, 3])
def test_independent_channels_keep_their_meaning(channels):
    distance = torch.from_numpy(np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)).float()[None, None]
    network = nn.Conv3d(1, channels, 1)
    network.weight.data.fill_(-1)
    network.bias.data = torch.tensor([10.0, 8, 6])[:channels]  # Nested balls.
    inferer = AdaptiveInferer(SimpleInferer(), None, sigmoid=True, corrections=["views"])
    torch.testing.assert_close(inferer(distance, network), network(distance), atol=0.5, rtol=0)


@pytest.mark.usefixtures("unguarded")
def test_gradients_see_a_bounded_part_of_a_large_scan(monkeypatch):
    monkeypatch.setattr("monai_weaksup.inference.adaptation.scan.REGION", RegionSettings(most_voxels=16**3))
    sizes = []

    class Windows(SlidingWindowInferer):
        def __call__(self, inputs, network):
            sizes.append((inputs.numel(), torch.is_grad_enabled()))
            return super().__call__(inputs, network)

    torch.manual_seed(0)
    AdaptiveInferer(Windows(16), "tent")(noise(1, 1, 40, 40, 40), UNet(3, 1, 2, (4, 8), (2,)))
    assert {size for size, has_gradient in sizes if has_gradient} == {16**3}
    assert sizes.count((40**3, False)) == 2


def test_auto_recovers_much_of_what_a_shift_costs(threshold_model, make_balls):
    loaded, (scan, mask) = Model(threshold_model, device="cpu", method="auto"), make_balls(20, noise=0.35)
    assert dice(loaded.network(prepared(scan)), mask.data) < 0.7
    assert dice(loaded.inferer(prepared(scan), loaded.network), mask.data) > 0.85
    assert "smoothing noise" in loaded.inferer.records[0].changes


def test_auto_names_a_class_that_is_missing_and_does_not_invent_it(threshold_model, make_balls):
    loaded, (scan, _) = Model(threshold_model, device="cpu", method="auto"), make_balls(20, noise=0.3)
    image = prepared(scan).clamp(min=-0.5)
    assert not (loaded.inferer(image, loaded.network).argmax(1) == 2).any()
    assert loaded.inferer.records[0].is_adapted
    assert "the model misses 'tail'" in str(loaded.inferer.records[0])


def test_auto_finds_that_thick_slices_are_in_reverse_order():
    class Ordered(nn.Module):
        """Finds what is bright, but is sure of it only if the slices get brighter."""

        def forward(self, image):
            is_rising = image[:, :, -1].mean() > image[:, :, 0].mean()
            odds = image - 0.5 if is_rising else image - 0.5 + 0.3 * noise(*image.shape)
            return torch.cat([-odds, odds], 1) * (20 if is_rising else 3)

    disc = torch.from_numpy(np.linalg.norm(np.indices((32, 32)) - 15.5, axis=0) < 10).expand(1, 1, 4, 32, 32)
    image = disc * torch.linspace(1.2, 0.8, 4).view(4, 1, 1)
    inferer = AdaptiveInferer(SimpleInferer())
    logits = inferer(MetaTensor(image, affine=torch.diag(torch.tensor([8.0, 1, 1, 1]))), Ordered())
    assert inferer.records[0].changes[0] == "reversing the slices"
    assert (logits.argmax(1, keepdim=True) != disc).sum() < 0.05 * disc.sum()
    inferer(image, Ordered())  # Thin slices are never mirrored.
    assert "reversing" not in str(inferer.records[0])


@pytest.mark.parametrize("method", METHODS)
def test_an_unshifted_scan_is_not_harmed_and_an_empty_one_stays_empty(threshold_model, make_balls, method):
    loaded = Model(threshold_model, device="cpu", method=method, volume_priors={"body": (5, 6)})
    scan, mask = make_balls(21)  # Its body has 2 mL.
    image = prepared(scan)
    assert dice(loaded.inferer(image, loaded.network), mask.data) > 0.95
    assert not loaded.inferer(0.1 * noise(*image.shape), loaded.network).argmax(1).any()
    assert str(loaded.inferer.records[0]).startswith(f"Not adapted ({method}): the model finds no structure")


def test_a_collapse_is_refused_although_its_entropy_is_lower(threshold_model, make_balls, monkeypatch):
    loaded = Model(threshold_model, device="cpu", method="tent")
    collapsed = copy.deepcopy(loaded.network)
    collapsed.output_block.conv.conv.bias.data[0] += 100
    monkeypatch.setattr("monai_weaksup.inference.adaptation.fine_tuning.copy.deepcopy", lambda _: collapsed)
    image = prepared(make_balls(20, noise=0.35)[0])
    with torch.no_grad():
        plain = loaded.inferer.inferer(image, loaded.network)
        assert entropy(collapsed(image)) < entropy(plain)
    torch.testing.assert_close(loaded.inferer(image, loaded.network), plain, atol=0, rtol=0)
    assert "would have" in str(loaded.inferer.records[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "tnet"}, "no method 'tnet'. Did you mean 'tent'"),
        ({"corrections": ["nois"]}, "no correction 'nois'"),
        (
            {"class_names": ["background", "liver"], "volume_priors": {"livre": (1, 2)}},
            "Did you mean 'liver'",
        ),
        ({"class_names": ["background", "liver"], "volume_priors": {"liver": (2, 1)}}, "smallest, largest"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        AdaptiveInferer(SimpleInferer(), **options)


def test_the_manuals_snippet_runs(capsys):
    page = (Path(__file__).parents[3] / "docs" / "adaptation.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "(adami)" in capsys.readouterr().out


def test_a_site_is_not_adapted_if_a_scan_without_the_organ_would_gain_one(monkeypatch):
    network = nn.Conv3d(1, 2, 1).eval()
    network.weight.data, network.bias.data = (
        torch.tensor([0.0, 1]).view(2, 1, 1, 1, 1),
        torch.tensor([0.5, 0]),
    )
    eager = copy.deepcopy(network)
    eager.bias.data[0] = 0.49
    variant = Variant(eager, changes=("a lower threshold",))
    monkeypatch.setitem(PROCEDURES, "norm", lambda search: search.offer(search.assess(variant)))
    ball = torch.from_numpy(np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < 8).float()[None, None]
    inferer = AdaptiveInferer(SimpleInferer(), "norm")
    assert inferer.adapt_to_site(lambda: [0 * ball, ball], network)[0].network is eager
    chosen, record = inferer.adapt_to_site(lambda: [0.495 * ball, ball], network)
    assert chosen.network is network
    assert "grown from a mere trace" in str(record)
