import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.data import Capacity, load_dataset, make_plan
from monai_weaksup.data.planning import rules
from monai_weaksup.data.planning.statistics import DatasetStatistics, measure_dataset
from monai_weaksup.data.preprocessing.intensity import normalise
from monai_weaksup.plan import Plan


def case(shape=(40, 40, 8), air=0.0, organ=60.0):
    image, strokes = np.full(shape, air), np.full(shape, -1)
    image[10:30, 10:30], strokes[15:25, 20, 0], strokes[5, :, 0] = organ, 1, 0
    return image, strokes


@pytest.fixture(scope="module")
def plan_for(phantoms):
    def plan(shape, spacing, capacity, smallest_mm=100, thinnest_mm=20):
        facts = DatasetStatistics(
            "SRA",
            np.array(spacing, float),
            np.multiply(shape, spacing),
            Plan().preprocessing.channels,
            smallest_mm,
            thinnest_mm,
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rules, "measure_dataset", lambda _: facts)
            return make_plan(load_dataset(phantoms / "dense.yaml"), capacity=capacity)

    return plan


def test_a_gpu_gets_a_full_sized_3d_unet(plan_for):
    plan = plan_for((400, 512, 512), (1, 0.8, 0.8), Capacity.of_gpu(memory_gb=24))
    assert plan.preprocessing.spacing == [1, 0.8, 0.8]
    assert plan.network.arguments["filters"][:5] == [32, 64, 128, 256, 320]
    assert plan.network.arguments["kernel_size"] == [[3, 3, 3]] * len(plan.network.arguments["filters"])
    assert np.prod(plan.schedule.patch_size) == pytest.approx(128**3, rel=0.3)


def test_a_cpu_coarsens_a_large_scan_only_if_its_structures_are_large(plan_for):
    organs, lesions = (plan_for((300, 512, 512), (1, 1, 1), Capacity.of_cpu(), mm) for mm in (100, 8))
    assert min(organs.preprocessing.spacing) > 2.5
    assert lesions.preprocessing.spacing == [1, 1, 1]


def test_a_thin_structure_keeps_finer_voxels(plan_for):
    organ, sheet = (plan_for((200, 200, 200), (1, 1, 1), Capacity.of_cpu(), 100, mm) for mm in (20, 2))
    assert sheet.preprocessing.spacing[0] < 1.65 < organ.preprocessing.spacing[0]


def test_a_stem_lets_a_patch_span_most_of_a_large_scan(plan_for):
    crop = plan_for((35, 50, 35), (1, 1, 1), Capacity.of_cpu())
    abdomen = plan_for((36, 256, 256), (7.7, 1.25, 1.25), Capacity.of_cpu())
    assert (crop.network.short_name, abdomen.network.short_name) == ("DynUNet", "StemUNet")
    assert abdomen.network.arguments["stem_stride"] == [1, 2, 2]
    assert np.multiply(abdomen.schedule.patch_size, abdomen.preprocessing.spacing).min() > 150


@pytest.mark.parametrize("is_full_mask", [True, False])
def test_a_slab_is_measured_to_half_its_thickness(make_dataset, is_full_mask):
    labels = np.full((40, 12, 12), 0 if is_full_mask else -1)
    if is_full_mask:
        labels[10:30] = 1
    else:
        labels[20, 6], labels[[9, 30], 6] = 1, 0
    dataset = load_dataset(make_dataset([(labels, labels)], np.diag([2.0, 2, 2, 1])))
    assert measure_dataset(dataset).thinnest_mm == pytest.approx(20, abs=4)


@given(
    st.tuples(*[st.integers(1, 400)] * 3), st.tuples(*[st.floats(0.3, 12)] * 3), st.sampled_from([1, 20, 500])
)
def test_any_scan_gets_a_network_that_takes_its_patch(plan_for, shape, spacing, core_minutes):
    plan = plan_for(shape, spacing, Capacity.of_cpu(core_minutes))
    with torch.device("meta"):
        network = plan.network.build(1, 3)
        assert network(torch.zeros(2, 1, *plan.schedule.patch_size)).shape == (
            2,
            3,
            *plan.schedule.patch_size,
        )


def test_a_thin_slab_is_still_pooled_and_convolved_in_its_plane(plan_for):
    plan = plan_for((6, 256, 256), (1, 1, 1), Capacity.of_cpu())
    assert (plan.network.arguments["kernel_size"], plan.network.divisor) == ([[3, 3, 3]] * 5, [1, 16, 16])


def test_thick_slices_are_not_mixed_at_full_resolution(make_dataset):
    plan = make_plan(load_dataset(make_dataset([case()], np.diag([1.0, 1, 8, 1]))))
    assert (plan.preprocessing.axes, plan.preprocessing.spacing) == ("SRA", [8, 1, 1])
    assert (plan.network.arguments["kernel_size"][0], plan.network.arguments["strides"][1]) == (
        [1, 3, 3],
        [1, 2, 2],
    )


@pytest.mark.parametrize(
    ("air", "extra", "window"),
    [
        (0, "", None),
        (-1000, "", [-140, 260]),
        (0, "modality: ct", [-140, 260]),
        (-1000, "modality: mr", None),
    ],
)
def test_ct_is_recognised_and_windowed_around_its_structures(make_dataset, air, extra, window):
    assert (
        make_plan(load_dataset(make_dataset([case(air=air)], extra=extra))).preprocessing.channels[0].window
        == window
    )


@given(st.floats(1e-3, 1e4), st.floats(-100, 100))
def test_mr_is_normalised_alike_at_any_scale(scale, offset):
    image = torch.rand(1, 8, 9, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    torch.testing.assert_close(
        normalise((image + offset) * scale, None), normalise(image, None), atol=1e-3, rtol=0
    )


def test_a_blank_scan_stays_finite():
    assert not normalise(torch.full((1, 4, 4, 4), 7.0), None).any()
