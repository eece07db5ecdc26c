import numpy as np
import pytest
import torch
from monai.bundle import run

from monai_weaksup import InputError, complete, predict
from monai_weaksup.bundle.trained import _measure_profile
from monai_weaksup.data import TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.annotations.components import single_structures
from monai_weaksup.data.planning.ranges import measure_ranges
from monai_weaksup.data.preprocessing.prepare import prepare_image
from monai_weaksup.inference.flags import flag_prediction
from monai_weaksup.inference.suitability import require_suitable
from monai_weaksup.io import Volume, write_volume
from monai_weaksup.worker import actions
from plans import plan_with

AFFINE = np.diag([2.0, 2, 2, 1])


def ball(radius=5.0):
    return (np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < radius).astype(np.uint8)


def ct(seed=0):
    """An organ in muscle, in fat, in air."""
    tissues = np.select([ball() > 0, ball(9) > 0, ball(11) > 0], [150, 40, -100], -1000)
    return np.float32(tissues + np.random.default_rng(seed).normal(0, 10, tissues.shape))


def mr(seed=0):
    return np.abs(np.where(ct(seed) > -500, ct(seed) + 200, ct(seed) + 1000))


def padded(image, value):
    return np.pad(image, [(3, 0), (0, 0), (0, 0)], constant_values=value)


@pytest.fixture
def trained(make_dataset, tmp_path):
    """Return the plan that training on some scans would store, without the network's profile."""

    def plan_for(scan, masks=None, extra=""):
        masks = masks or [ball(radius) for radius in np.linspace(4.5, 5.5, 8)]
        pairs = [(scan(seed), mask) for seed, mask in enumerate(masks)]
        dataset = load_dataset(make_dataset(pairs, AFFINE, extra=extra))
        batches = TrainingBatches(dataset.cases, dataset.classes, make_plan(dataset), tmp_path / "cache")
        batches.prepare()
        return plan_with(batches.plan, ranges=measure_ranges(batches.store))

    return plan_for


def flags(plan, image, labels):
    scan = Volume(image.reshape(-1, *labels.shape), AFFINE)
    require_suitable(scan, plan, "scan")
    prepared, layout = prepare_image(scan, plan, "scan")
    return " ".join(
        flag_prediction(Volume(prepared.numpy(), layout.grid.affine), Volume(labels, AFFINE), plan)
    )


@pytest.mark.parametrize("has_ranges", [True, False], ids=["format 2", "format 1"])
def test_a_ct_model_takes_hounsfield_units_only(trained, has_ranges):
    plan = trained(ct) if has_ranges else plan_with(trained(ct), ranges=None)
    wrong = [
        ct() + 1024,
        padded(ct() + 1024, -2000),
        ct() - 1024,
        np.rint((ct().clip(-160, 240) + 160) * 255 / 400),
        (ct() + 1000) / 2000,
        mr(),
        mr() * 50,
    ]
    for image in wrong:
        with pytest.raises(InputError, match="scan is not CT in Hounsfield units"):
            require_suitable(Volume(image[None], AFFINE), plan, "scan")
    with_metal = np.where(ball(1.5), 30000, ct())
    for image in (ct(9), padded(ct(), -3024), ct().clip(min=-200), ct()[7:17, 7:17, 7:17], with_metal):
        require_suitable(Volume(image[None], AFFINE), plan, "scan")


def test_an_mr_model_refuses_ct_but_takes_mr_at_any_scale(trained):
    plan = trained(mr)
    with pytest.raises(InputError, match="scan is CT"):
        flags(plan, ct(), ball())
    for image in (mr(9), mr() / 1000, mr() * 1000, (mr() - 100) / 50):
        assert not flags(plan, image, ball())
    require_suitable(Volume(padded(mr(), -1024)[None], AFFINE), plan, "scan")


@pytest.mark.parametrize(("scan", "extra"), [(ct, "modality: mr"), (lambda s: ct(s) + 1024, "modality: ct")])
def test_a_model_takes_what_it_was_trained_on_whatever_that_was_called(trained, scan, extra):
    assert not flags(trained(scan, extra=extra), scan(9), ball())


def test_only_an_absurd_voxel_size_is_refused(trained):
    plan = trained(mr)
    on_some_axes = [(2, 2, 0.002), (0.002, 0.002, 2), (2, 2, 2000), (2000, 2000, 2)]
    for spacing in (*([mm] * 3 for mm in (0.002, 0.2, 20, 2000)), *on_some_axes):
        with pytest.raises(InputError, match="Is its header in mm"):
            require_suitable(Volume(mr()[None], np.diag([*spacing, 1.0])), plan, "scan")
    for spacing in ((0.7, 0.7, 0.7), (2, 2, 20), (5, 5, 5)):
        require_suitable(Volume(mr()[None], np.diag([*spacing, 1.0])), plan, "scan")


def test_padding_a_stray_voxel_or_another_channel_does_not_hide_that_a_scan_is_blank(trained):
    plan, blank = trained(mr), np.zeros((24, 24, 24), np.float32)
    stray = blank.copy()
    stray[5, 5, 5] = 900
    for image in (padded(blank, -1024), stray):
        with pytest.raises(InputError, match="scan is blank"):
            require_suitable(Volume(image[None], AFFINE), plan, "scan")
    ranges = plan.measured.ranges | {"intensities": [[[0, 0.5]]] * 2}
    with pytest.raises(InputError, match="is blank, unlike"):
        require_suitable(
            Volume(np.stack([mr(), blank]), AFFINE), plan_with(plan, channels=2, ranges=ranges), ""
        )
    ranges["intensities"] = [[[0, 0.5]], [[0, 1.2]]]  # Some training scans lacked the second sequence.
    require_suitable(Volume(np.stack([mr(), blank]), AFFINE), plan_with(plan, channels=2, ranges=ranges), "")


def test_each_doubt_has_its_flag(trained):
    plan = trained(mr)
    assert not flags(plan, mr(9), ball())
    assert "above the expected" in flags(plan, mr(), ball(9))
    assert "below the expected" in flags(plan, mr(), ball(2))
    assert "'a' was not found" in flags(plan, mr(), ball(0))
    assert "'a' is cut by the edge" in flags(plan, mr()[:, :14], ball()[:, :14])
    assert "intensities are unlike" in flags(plan, 400 - mr(), ball())


def test_what_was_usual_in_training_is_not_flagged(trained):
    cord = np.broadcast_to(ball()[:, :, 11:12], ball().shape).copy()
    plan = trained(mr, [cord, cord, cord, cord, ball(0), ball(0)], "if_missing: {a: absent}")
    assert not flags(plan, mr(), cord)
    assert not flags(plan, mr(), ball(0))
    assert "cut by the edge" in flags(plan, mr()[:13], cord[:13])


def test_swapped_channels_are_flagged(trained):
    first, second = trained(mr), trained(lambda seed: 400 - mr(seed))
    ranges = first.measured.ranges | {
        "intensities": first.measured.ranges["intensities"] + second.measured.ranges["intensities"]
    }
    plan = plan_with(first, channels=2, ranges=ranges)
    assert not flags(plan, np.stack([mr(), 400 - mr()]), ball())
    assert "Are they swapped?" in flags(plan, np.stack([400 - mr(), mr()]), ball())


@pytest.mark.parametrize(("slices", "plan_mm"), [(6, 10.0), (1, 50.0)], ids=["thick slices", "2D"])
def test_stored_volumes_follow_each_scans_own_spacing(make_dataset, tmp_path, slices, plan_mm):
    mask = np.zeros((24, 24, slices), np.uint8)
    mask[7:17, 7:17] = 1
    true_ml = mask.sum() * 5 / 1000
    dataset = load_dataset(make_dataset([(100 * mask, mask)] * 8, np.diag([1.0, 1, 5, 1])))
    plan = plan_with(make_plan(dataset), spacing=[plan_mm, 1, 1])
    batches = TrainingBatches(dataset.cases, dataset.classes, plan, tmp_path / "cache")
    batches.prepare()
    threshold = torch.nn.Conv3d(1, 2, 1)
    threshold.load_state_dict(
        {"weight": torch.tensor([0.0, 9]).view(2, 1, 1, 1, 1), "bias": torch.tensor([9.0, 0])}
    )
    for stored in (_measure_profile(threshold, batches), measure_ranges(batches.store)):
        low, high = stored["volume_ml"][0]
        assert low < true_ml < high < 2.1 * true_ml
    assert single_structures(batches.store)[0]["island_ml"] == pytest.approx(true_ml / 2, rel=0.05)


def segment(scan, model):
    out = str(scan.with_name("result.seg.nrrd"))
    return list(actions.segment(image=str(scan), model=str(model), adapt=False, out=out))[-1]["result"]


def run_bundle(scan, model, **overrides):
    folders = {"bundle_root": model, "dataset_dir": scan, "output_dir": scan.with_name("out")}
    run(config_file=str(model / "configs" / "inference.json"), logging_file=False, **folders, **overrides)


def test_a_blank_scan_gets_no_mask_on_any_route(threshold_model, tmp_path):
    blank = tmp_path / "blank.nii"
    write_volume(blank, Volume(np.zeros((1, 32, 32, 32), np.float32), np.eye(4)))
    with pytest.raises(InputError, match=r"blank\.nii is blank"):
        predict(threshold_model, blank, out=tmp_path / "out")
    with pytest.raises(InputError, match="is blank"):
        segment(blank, threshold_model)
    write_volume(tmp_path / "strokes.nii", Volume(np.pad(ball() + ball(7), 4), np.eye(4)))
    with pytest.raises(InputError, match="is blank"):
        complete(blank, tmp_path / "strokes.nii", out=tmp_path / "out" / "mask.nii")
    with pytest.raises(RuntimeError):
        run_bundle(blank, threshold_model)
    assert not [*tmp_path.glob("out/*.nii*"), *tmp_path.glob("*.nrrd")]


@pytest.mark.parametrize("usable", [["b"], []])
def test_a_refused_scan_does_not_stop_the_bundle_cli(threshold_model, make_balls, tmp_path, usable):
    write_volume(tmp_path / "in" / "a.nii", Volume(np.zeros((1, 32, 32, 32), np.float32), np.eye(4)))
    for name in usable:
        write_volume(tmp_path / "in" / f"{name}.nii", make_balls(5)[0])
    dataset = {
        "_target_": "monai_weaksup.inference.UsableScans",
        "data": "@datalist",
        "preprocessing": "@preprocessing",
    }
    steps = ["$load_weights(@network, @bundle_root)", "$@evaluator.run()"]
    with pytest.raises(RuntimeError) as failure:
        run_bundle(tmp_path / "in", threshold_model, dataset=dataset, run=steps)
    assert "a.nii is blank" in str(failure.value.__cause__)
    assert [path.stem for path in tmp_path.glob("out/*.nii")] == usable


def test_slicer_and_the_bundle_cli_tell_of_flags(threshold_model, make_balls, tmp_path):
    (scan, mask), path = make_balls(5), tmp_path / "scan.nii"
    write_volume(path, Volume(np.where(mask.data == 2, 300, scan.data), scan.affine))
    assert "Flagged: 'tail' was not found" in segment(path, threshold_model)["note"]
    with pytest.warns(UserWarning, match="'tail' was not found"):
        run_bundle(path, threshold_model)
