import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup import InputError
from monai_weaksup.data import load_dataset, make_plan
from monai_weaksup.data.audit.case import audit_case
from monai_weaksup.data.planning.transfer import inherit_plan
from monai_weaksup.data.preprocessing.hounsfield import wrong_units
from monai_weaksup.data.preprocessing.prepare import prepare_image
from monai_weaksup.io import Grid, Volume, write_volume
from monai_weaksup.plan import Channel, Plan
from plans import plan_with

SHAPE = (20, 20, 12)
ORGAN = np.s_[7:13, 7:13, 4:8]


def noisy(mean, deviation=10, seed=0):
    return np.random.default_rng(seed).normal(mean, deviation, SHAPE).astype(np.float32)


def mask(value=1):
    labels = np.zeros(SHAPE, np.int16)
    labels[ORGAN] = value
    return labels


def ct(organ=150, air=True):
    image = noisy(40)
    image[ORGAN] += organ - 40
    if air:
        image[:3] = -1000
    return image


def prepared(image, plan, spacing=1.0):
    return prepare_image(Volume(image, np.diag([spacing] * 3 + [1])), plan, "scan")[0]


@given(st.sampled_from([-32768, -3024, -1024, 32767]), st.floats(0.6, 1.6), st.booleans())
def test_padding_leaves_the_rest_of_a_resampled_scan_as_it_was(padding, spacing, is_masked):
    image = noisy(300, 30) + 200 * mask()
    if is_masked:
        image[:, :5] = 0
    padded = image.copy()
    padded[:3] = padding
    tissue = image[3:][image[3:] > 0]
    result = prepared(padded[None], Plan(), spacing)[0]
    middle = result[tuple(slice(round(0.4 * size), round(0.6 * size)) for size in result.shape)]
    assert middle.mean() == pytest.approx((500 - tissue.mean()) / tissue.std(), abs=0.6)
    darkest = max((image[3:].min() - tissue.mean()) / tissue.std(), -8)
    assert result[0].mean() == pytest.approx(darkest, abs=0.5)


@pytest.mark.parametrize("spacing", [0.5, 0.7, 0.9])
@pytest.mark.parametrize("gap", [0, 1], ids=["as for NaN", "just below"])
def test_a_fill_near_the_darkest_tissue_is_ignored_too(spacing, gap):
    image = noisy(300, 30) + 200 * mask()
    result = prepared(np.pad(image, 8, constant_values=image.min() - gap)[None], Plan(), spacing)[0]
    middle = result[tuple(slice(size // 2 - 1, size // 2 + 1) for size in result.shape)]
    assert middle.mean() == pytest.approx((500 - image.mean()) / image.std(), abs=0.6)


def test_a_scan_wider_than_any_organ_is_no_ct_without_fat():
    channel = Channel(modality="ct", hounsfield=True)
    crop, whole = (Grid(SHAPE, np.diag([mm, mm, mm, 1])) for mm in (2, 15))
    video_range = (ct().clip(-160, 240) + 160) * 219 / 400 + 16
    assert not wrong_units(ct(air=False), crop, channel)
    assert not wrong_units(ct().clip(min=-100), whole, channel)
    for image in (ct(air=False), video_range):
        assert "as low as fat" in wrong_units(image, whole, channel)
    assert "8-bit" in wrong_units(ct().clip(-128, 127), crop, channel)


def test_the_audit_refuses_a_ct_in_other_units(make_dataset):
    dataset = load_dataset(make_dataset([(ct() + offset, mask()) for offset in (1024, 0, 0, 0, 0)]))
    wrong, right = (audit_case(case, dataset.classes, make_plan(dataset))[0] for case in dataset.cases[:2])
    ((level, message, _),) = wrong.findings
    assert level == "error"
    assert "c0.nii is not CT in Hounsfield units" in message
    assert not right.findings


def test_padding_that_another_program_blended_in_is_ignored_too():
    image = noisy(100) + 100 * mask()
    tissue = image[3:].copy()
    image[:2], image[2] = -32768, np.random.default_rng(0).uniform(-32768, 0, SHAPE[1:])
    organ = prepared(image[None], Plan())[0][ORGAN]
    assert organ.mean() == pytest.approx((200 - tissue.mean()) / tissue.std(), rel=0.1)


def test_one_ct_without_air_leaves_the_set_ct(make_dataset):
    plan = make_plan(load_dataset(make_dataset([(ct(air=index > 0), mask()) for index in range(4)])))
    assert plan.preprocessing.channels[0].modality == "ct"


def test_padded_mr_is_not_taken_for_ct(make_dataset):
    image = np.abs(noisy(0, 20)) + 400 * mask()
    image[:3] = -1024
    plan = make_plan(load_dataset(make_dataset([(image, mask())])))
    assert plan.preprocessing.channels[0].window is None


def test_the_window_holds_a_class_of_one_case_in_twenty(make_dataset):
    pairs = [(ct(900), mask(2)) if index == 10 else (ct(), mask()) for index in range(20)]
    plan = make_plan(load_dataset(make_dataset(pairs, classes="{background: 0, a: 1, b: 2}")))
    low, high = plan.preprocessing.channels[0].window
    assert low < 120
    assert high > 930


@pytest.fixture
def pet_ct(tmp_path):
    images = {"_ct": ct(), "_pet": np.abs(noisy(1, 0.2)) + 8 * mask()}
    for ending, image in images.items():
        write_volume(tmp_path / "images" / f"c{ending}.nii", Volume(np.float32(image)[None], np.eye(4)))
    write_volume(tmp_path / "masks" / "c.nii", Volume(mask(), np.eye(4)))

    def plan_and_scan(endings, extra=""):
        text = "images: images\nannotations: masks\nclasses: {a: 1}\nunlabelled: none\n"
        (tmp_path / "dataset.yaml").write_text(f"{text}channels: [{', '.join(endings)}]\n{extra}")
        return make_plan(load_dataset(tmp_path / "dataset.yaml")), np.float32([images[e] for e in endings])

    return plan_and_scan


@pytest.mark.parametrize("extra", ["", "modality: ct", "modality: [pet, ct]"])
def test_pet_beside_ct_keeps_its_contrast(pet_ct, extra):
    plan, scan = pet_ct(["_pet", "_ct"], extra)
    assert [scale.window for scale in plan.preprocessing.channels] == [None, pytest.approx([-50, 350], abs=5)]
    for channel in prepared(scan, plan):
        assert channel[ORGAN].median() - channel.median() > 1


def test_a_list_of_modalities_needs_one_per_channel(pet_ct):
    with pytest.raises(InputError, match="lists 3 channels, but the scans have 2"):
        pet_ct(["_pet", "_ct"], "modality: [pet, ct, mr]")


@pytest.mark.parametrize("role", ["source", "teacher"])
def test_an_earlier_model_gets_its_channels_in_its_own_order(pet_ct, role):
    (earlier, its_scan), (own, scan) = pet_ct(["_ct", "_pet"]), pet_ct(["_pet", "_ct"])
    plan = inherit_plan(own, **{role: earlier})
    torch.testing.assert_close(prepared(scan, plan), prepared(its_scan, earlier))
    assert (plan.preprocessing.channel_names, plan.preprocessing.channel_endings) == (
        ["_ct", "_pet"],
        ["_pet", "_ct"],
    )


def test_channels_of_other_names_suit_fine_tuning_but_no_teacher():
    earlier, own = (
        plan_with(channels=2, channel_endings=ends) for ends in (["_T1", "_t2"], ["_flair", "-t1"])
    )
    with pytest.warns(UserWarning, match="paired in this order"):
        assert inherit_plan(own, source=earlier).preprocessing.channel_names == ["-t1", "_flair"]
    with pytest.raises(InputError, match="takes the channels _T1, _t2, but the scans have _flair, -t1"):
        inherit_plan(own, teacher=earlier)


def test_a_window_maps_to_plus_and_minus_two():
    image = np.stack([ct(), ct(900)])
    expected = np.clip((image - 100) / 100, -3, 3)
    np.testing.assert_allclose(
        prepared(image, plan_with(channels=[Channel(window=[-100, 300])] * 2)), expected, atol=1e-6
    )
