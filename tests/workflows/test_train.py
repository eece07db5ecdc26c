import shutil

import numpy as np
import pytest
import torch
from scipy import ndimage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_weaksup import InputError, demo, evaluate, predict, simulate, train
from monai_weaksup.bundle import Model, run_folder
from monai_weaksup.data.synthetic.annotations import simulate_scribbles
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io import Volume, read_labels, write_volume


def weights(bundle):
    return torch.load(bundle / "models" / "model.pt")


def test_scribbles_teach_unseen_phantoms(model, tmp_path):
    for seed in (100, 101, 102):
        for kind, volume in zip(("images", "labels"), make_phantom(seed), strict=True):
            write_volume(tmp_path / kind / f"{seed}.nii", volume)
    predict(model, tmp_path / "images", out=tmp_path / "out")
    assert evaluate(tmp_path / "out", tmp_path / "labels").mean_dice > 0.75


def test_each_term_is_logged_beside_the_bundle(model):
    tags = EventAccumulator(str(run_folder(model))).Reload().Tags()["scalars"]
    assert {"loss/total", "loss/strokes", "loss/propagated", "learning_rate"} <= set(tags)


@pytest.mark.usefixtures("small")
def test_a_seed_repeats_a_run(phantoms, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(phantoms / "dense.yaml", out=tmp_path / name, steps=2, seed=seed, device="cpu")
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), rtol=0, atol=0)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "c"))


@pytest.mark.usefixtures("small")
def test_a_budget_that_is_spent_warns_and_records_its_steps(phantoms, tmp_path):
    with pytest.warns(UserWarning, match="Allow more minutes"):
        plan = train(phantoms / "dense.yaml", out=tmp_path / "model", minutes=0.001)
    assert Model(tmp_path / "model").plan.schedule.steps == plan.schedule.steps == 20


@pytest.mark.usefixtures("small")
def test_what_was_left_unmarked_is_still_found(make_dataset, tmp_path):
    """Every scan has two lesions of class 1, with one marked, and class 2 is marked in one scan of three."""
    rng, (x, y, z) = np.random.default_rng(0), np.indices((32, 32, 12))
    cases, truths = [], []
    for index in range(6):
        corners = rng.permutation([(8, 8), (8, 23), (23, 8), (23, 23)])[:3]
        marked, unmarked, other = ((x - i) ** 2 + (y - j) ** 2 + (z - 6) ** 2 <= 18 for i, j in corners)
        truth = (marked | unmarked) + 2 * other
        painted = marked + 2 * other * (index % 3 == 0)
        strokes = simulate_scribbles(Volume(painted, np.eye(4)), rng, slice_step=2)
        image = ndimage.gaussian_filter(np.choose(truth, [0.0, 1, -1]), 0.5) + rng.normal(0, 0.1, x.shape)
        cases.append((image, np.where(truth == painted, strokes, -1)))
        truths.append((unmarked, other))
    train(make_dataset(cases, classes="{background: 0, a: 1, b: 2}"), out=tmp_path / "model", steps=100)
    for path, (unmarked, other) in zip(
        predict(tmp_path / "model", tmp_path / "images", out=tmp_path / "out"), truths, strict=True
    ):
        prediction = read_labels(path).data
        assert (prediction[unmarked] == 1).mean() > 0.6
        assert (prediction[other] == 2).mean() > 0.6


def test_2d_images_train_and_predict(make_dataset, tmp_path):
    image, strokes = np.zeros((24, 20, 1)), np.full((24, 20, 1), -1)
    image[8:16, 6:14], strokes[12, 8:12], strokes[2] = 1, 1, 0
    train(make_dataset([(image, strokes)]), out=tmp_path / "model", steps=2)
    (path,) = predict(tmp_path / "model", tmp_path / "images", out=tmp_path / "out")
    assert read_labels(path).data.shape == (24, 20, 1)


@pytest.mark.usefixtures("small")
def test_a_model_is_replaced_only_when_asked_and_only_by_a_finished_one(model, phantoms, tmp_path):
    out = shutil.copytree(model, tmp_path / "model")
    with pytest.raises(InputError, match="already exists"):
        train(phantoms / "dense.yaml", out=out, steps=1)

    def interrupt(stage, done, total):
        if stage == "Training":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(phantoms / "dense.yaml", out=out, steps=2, overwrite=True, progress=interrupt)
    torch.testing.assert_close(weights(out), weights(model))
    (out / "notes.txt").write_text("mine")
    train(phantoms / "dense.yaml", out=out, steps=1, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"
    assert Model(out).plan.schedule.steps == 1


@pytest.mark.usefixtures("small")
def test_a_finished_model_survives_if_its_place_was_taken_meanwhile(phantoms, tmp_path):
    out = tmp_path / "study #1 ä" / "model"

    def take_the_place(stage, done, total):
        if stage == "Training":
            out.write_text("mine")

    with pytest.raises(InputError, match="The new model is in"):
        train(phantoms / "dense.yaml", out=out, steps=1, progress=take_the_place)
    assert out.read_text() == "mine"
    assert Model(*run_folder(out).glob("rescued-*/model")).plan.schedule.steps == 1


def test_strokes_of_a_class_that_the_full_mask_lacks_are_refused(make_dataset, tmp_path):
    strokes, mask = np.full((8, 8, 8), -1), np.zeros((8, 8, 8), int)
    strokes[4, 4, 3:6], mask[2:7, 2:7, 2:7] = 2, 1
    path = make_dataset([(mask, strokes)], classes="{a: 1, b: 2}")
    write_volume(tmp_path / "masks" / "c0.nii", Volume(mask, np.eye(4)))
    path.write_text(path.read_text().replace("strokes", "[strokes, {path: masks, unlabelled: none}]"))
    with pytest.raises(InputError, match="strokes of 'b'"):
        train(path, out=tmp_path / "model", steps=1)


def test_a_folder_that_is_no_model_is_never_replaced(phantoms):
    with pytest.raises(InputError, match="not a model"):
        train(phantoms / "dense.yaml", out=phantoms / "images", steps=1, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1, "minutes": 1}, "not both"),
        ({"steps": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"seed": -1}, "seed"),
        ({"device": "gpu"}, "'gpu' is not available"),
    ],
)
def test_wrong_options_are_refused(phantoms, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(phantoms / "dense.yaml", out=tmp_path / "model", **options)


@pytest.mark.parametrize("name", ["$print(1)", "@plan", "%configs/train.json"])
def test_a_class_name_cannot_become_code(make_dataset, tmp_path, name):
    path = make_dataset([(np.zeros((4, 4, 4)),) * 2], classes=f"{{'{name}': 1}}")
    with pytest.raises(InputError, match="as code"):
        train(path, out=tmp_path / "model", steps=1)


@pytest.mark.filterwarnings("ignore:Preparing the scans")
@pytest.mark.usefixtures("small")
def test_the_demo_leaves_a_model_a_picture_and_scores(tmp_path):
    result = demo(out=tmp_path, minutes=0.01)
    assert result.picture.read_bytes().startswith(b"\x89PNG")
    assert Model(result.model).plan.classes.names == ("background", "body", "tail")
    assert len(result.evaluation.cases) == 6
    with pytest.raises(InputError, match="already exists"):
        demo(out=tmp_path)


@pytest.mark.real_data
def test_a_short_run_learns_the_hippocampus_from_scribbles(shared_data, tmp_path):
    root = shared_data / "hippocampus"
    train(root / "scribbles.yaml", out=tmp_path / "model", steps=150)
    predict(tmp_path / "model", root / "val" / "images", out=tmp_path / "out")
    assert evaluate(tmp_path / "out", root / "val" / "labels").mean_dice > 0.75


@pytest.mark.parametrize("kind", ["boxes", "descriptors"])
def test_a_model_learns_without_a_labelled_voxel(make_balls, tmp_path, kind):
    images, labels = tmp_path / "images", tmp_path / "labels"
    for seed in range(4):
        for folder, volume in zip((images, labels), make_balls(seed), strict=True):
            write_volume(folder / f"{seed}.nii", Volume(volume.data[..., ::2, ::2, ::2], np.eye(4)))
    dataset = simulate(labels, images=images, out=tmp_path / kind, kind=kind)
    train(dataset.dataset_file, out=tmp_path / "model", steps=80, device="cpu")
    predict(tmp_path / "model", images, out=tmp_path / "predictions")
    assert "<figcaption>crf: ends at" in (tmp_path / "model.run" / "report.html").read_text("utf-8")
    assert evaluate(tmp_path / "predictions", labels).mean_dice > 0.75
