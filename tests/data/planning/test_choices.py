import numpy as np
import pytest

from monai_weaksup import InputError
from monai_weaksup.data import load_dataset, make_plan
from plans import plan_with

MASK = np.pad(np.ones((8, 8, 4), np.uint8), 4)


@pytest.fixture
def dataset(make_dataset):
    """Load one scan, whose array axes run along SI, LR and AP."""

    def load(extra, spacing=(1, 1, 1)):
        affine = np.diag([*spacing, 1])[[1, 2, 0, 3]]
        image = np.random.default_rng(0).normal(300, 50, MASK.shape)
        return load_dataset(make_dataset([(image, MASK)], affine, "{background: 0, a: 1}", extra))

    return load


def by_axis(plan, values):
    return dict(zip(plan.preprocessing.axes, values, strict=True))


def test_spacing_and_patch_follow_the_patients_axes_and_thick_slices_come_first(dataset):
    plan = make_plan(dataset("spacing: {LR: 1, AP: 1.5, SI: 5}\npatch: {LR: 32, AP: 16, SI: 3}"))
    assert plan.preprocessing.thick_slices
    assert by_axis(plan, plan.preprocessing.spacing) == {"R": 1, "A": 1.5, "S": 5}
    assert by_axis(plan, plan.schedule.patch_size) == {"R": 32, "A": 16, "S": 3}


def test_a_patch_that_the_network_cannot_take_is_rounded_with_a_warning(dataset):
    with pytest.warns(UserWarning, match="'patch' becomes {LR: 16, AP: 16, SI: 16}"):
        make_plan(dataset("network: SegResNet\npatch: 18"))


def test_choices_outrank_a_source_but_not_a_teacher(dataset):
    chosen = dataset("spacing: 1.2\nmodality: ct\nwindow: [-160, 240]")
    model = plan_with(class_names=["background", "a"], window=[0, 80])
    for plan in (make_plan(chosen), make_plan(chosen, source=model)):
        assert (plan.preprocessing.spacing, plan.preprocessing.channels[0].window) == ([1.2] * 3, [-160, 240])
    with pytest.warns(UserWarning, match="as for the teacher"):
        plan = make_plan(chosen, teacher=model)
    assert (plan.preprocessing.spacing, plan.preprocessing.channels[0].window) == ([1] * 3, [0, 80])


def test_a_networks_arguments_get_their_types(dataset):
    entry = "name: Unet, channels: [4, 8], dropout: 1e-1, bias: False, act: none"
    assert dataset(f"network: {{{entry}, norm: [group, {{num_groups: 2}}]}}").choices.network == {
        "_target_": "UNet",
        "channels": [4, 8],
        "dropout": 0.1,
        "bias": False,
        "act": None,
        "norm": ["group", {"num_groups": 2}],
    }


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("network: segresnet", "Did you mean 'SegResNet'"),
        ("network: torch.nn.Conv3d", "MONAI has no network"),
        ("network: {init_filters: 8}", "expected a name"),
        ("network: {name: SegResNet, init_filter: 8}", "Did you mean 'init_filters'"),
        ("network: {name: SegResNet, out_channels: 8}", "Leave it out"),
        ("network: {name: AHNet, pretrained: true}", "would download"),
        ("network: {name: SegResNet, act: $1 + 1}", "plain word"),
        ("network: {name: SegResNet, act: ['@seed']}", "plain word"),
        ("network: {name: SegResNet, act: {_target_: ReLU}}", "plain word"),
        ("spacing: [1, 1, 3]", "order open"),
        ("spacing: {LR: 1, AP: 1}", "'spacing.SI' is missing"),
        ("spacing: 0", "greater than 0"),
        ("spacing: 0.001", "is in mm"),
        ("spacing: {LR: 5, AP: 1, SI: 1}", "stacked along SI"),
        ("patch: 1.5", "valid integer"),
        ("window: [400, 40]", "lowest and the highest"),
        ("window: [0, 80]", "is for CT"),
    ],
)
def test_a_wrong_choice_is_refused(dataset, extra, message):
    with pytest.raises(InputError, match=message):
        make_plan(dataset(extra, spacing=(4, 1, 1)))
