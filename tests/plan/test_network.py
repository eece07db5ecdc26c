from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from monai_weaksup import InputError
from monai_weaksup.data.planning.network import with_network
from monai_weaksup.data.planning.transfer import inherit_plan, require_fitted
from monai_weaksup.engines.methods.fine_tuning import FineTuning
from monai_weaksup.inference import PrototypeNetwork, VolumeInferer
from monai_weaksup.plan import Plan
from monai_weaksup.plan.network import unet_spec
from plans import plan_with

NETWORKS = {
    "UNet": ({"channels": [4, 8, 8], "strides": [2, 3], "num_res_units": 1}, 6),
    "AttentionUnet": ({"channels": [4, 8, 8], "strides": [2, 2]}, 4),
    "SegResNetDS": ({"init_filters": 2}, 8),
    "UNETR": ({"feature_size": 2, "hidden_size": 8, "mlp_dim": 8, "num_heads": 1}, 16),
}
THREE_CLASSES = plan_with(class_names=["background", "a", "b"], patch_size=(17, 30, 20))


@pytest.fixture(scope="module", params=NETWORKS)
def plan(request):
    return with_network(THREE_CLASSES, {"_target_": request.param, **NETWORKS[request.param][0]})


def test_what_is_stated_of_the_default_network_is_what_a_trial_finds():
    stated = unet_spec([[1, 3, 3], [3] * 3, [3] * 3], [[1] * 3, [1, 2, 2], [2] * 3], [2, 4, 6])
    found = with_network(Plan(), {"_target_": stated.name, **stated.arguments}).network
    assert replace(found, feature_layers=()) == replace(stated, feature_layers=())
    backbone, images = stated.build(1, 2).eval(), torch.randn(1, 1, 4, 8, 8)
    maps = (
        PrototypeNetwork(backbone, 2, spec.feature_layers).feature_maps(images) for spec in (stated, found)
    )
    torch.testing.assert_close(*maps)


@pytest.mark.parametrize(
    ("size", "rounding", "expected"),
    [((5, 8, 9), np.ceil, [8, 8, 12]), ((5, 7, 1), np.rint, [4, 8, 4]), ((2, 3, 1), np.ceil, [4, 8, 4])],
)
def test_a_size_is_rounded_to_more_than_one_voxel_of_the_coarsest_level(size, rounding, expected):
    assert unet_spec().round_size(size, rounding) == expected


@torch.no_grad()
def test_a_chosen_network_segments_and_describes_a_scan_of_any_size(plan):
    assert plan.network.divisor == [NETWORKS[plan.network.short_name][1]] * 3
    network, images = plan.build_network().eval(), torch.randn(1, 1, 7, 41, 13)
    assert VolumeInferer(plan)(images, network).shape == (1, 3, 7, 41, 13)
    prototypes = PrototypeNetwork(network, 2, plan.network.feature_layers)
    assert VolumeInferer(plan)(images, prototypes).shape == (1, 2, 7, 41, 13)
    assert plan.network.count_classes(network) == 3


@torch.no_grad()
def test_fine_tuning_permutes_the_classes_of_any_head(plan):
    require_fitted(inherit_plan(THREE_CLASSES, source=plan), source=plan)
    source, network = plan.build_network().eval(), plan.build_network().eval()
    trainer = SimpleNamespace(network=network, optimizer=SimpleNamespace(param_groups=[]))
    FineTuning(source, [0, 2, 1], plan.network.head).attach(trainer)
    images = torch.randn(1, 1, *plan.schedule.patch_size)
    torch.testing.assert_close(network(images), source(images)[:, [0, 2, 1]])


def test_a_network_with_instance_norm_predicts_in_windows_of_its_patch(plan):
    is_whole = plan.network.short_name == "SegResNetDS"  # It has batch norm.
    assert VolumeInferer(plan).window_for((64,) * 3) == ([64] * 3 if is_whole else plan.schedule.patch_size)


def test_a_teacher_and_a_student_of_different_kinds_take_the_same_patch(plan):
    student = inherit_plan(THREE_CLASSES, teacher=plan, network={"_target_": "SegResNet"})
    images = torch.randn(1, 1, *student.schedule.patch_size)
    assert student.build_network()(images).shape == plan.build_network()(images).shape


def test_fine_tuning_refuses_another_network_than_its_source():
    with pytest.raises(InputError, match="not the DynUNet of the model to start from"):
        inherit_plan(Plan(), source=Plan(), network={"_target_": "SegResNet"})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"_target_": "SegResNetDS", "init_filters": 2, "dsdepth": 2}, "several outputs"),
        ({"_target_": "DenseNet", "block_config": [1]}, "one logit per class and voxel"),
        ({"_target_": "DiNTS"}, "no arguments `in_channels`"),
        ({"_target_": "UNet"}, "'channels' and 'strides'"),
        ({"_target_": "SwinUNETR", "feature_size": 13}, "divisible by 12"),
    ],
)
def test_an_unusable_network_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        with_network(Plan(), config)
