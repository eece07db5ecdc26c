import shutil

import pytest
import torch
from ignite.engine import Events
from monai.fl.client import MonaiAlgo
from monai.fl.utils.constants import FlStatistics
from monai.fl.utils.exchange_object import ExchangeObject

from monai_weaksup import InputError
from monai_weaksup.bundle import Model, run_folder, save_trained
from monai_weaksup.bundle.files import copy_template, write_plan
from plans import plan_with

PLAN = plan_with(
    class_names=["background", "body", "tail"], class_values=[0, 1, 2], patch_size=[8] * 3, filters=[4] * 3
)


def open_site(bundle, dataset, seed, seen):
    options = {"dataset_file": dataset, "steps": 100, "seed": seed, "device": "cpu"}
    options["objective#weights#strokes"] = lambda progress: seen.append(progress) or 0.3
    site = MonaiAlgo(str(bundle), config_evaluate_filename=None, train_kwargs=options)
    site.initialize()
    return site


def test_two_rounds_carry_on_the_schedules_and_the_batches(phantoms, tmp_path):
    copy_template("scribble_unet", tmp_path / "a")
    write_plan(tmp_path / "a", PLAN)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    progress, images = [], []
    sites = [
        open_site(tmp_path / "a", phantoms / "scribbles" / "dataset.yaml", 0, progress),
        open_site(tmp_path / "b", phantoms / "dense.yaml", 1, []),
    ]
    first = sites[0].trainer
    first.add_event_handler(Events.ITERATION_COMPLETED, lambda: images.append(first.state.batch["image"]))
    weights = {name: tensor.clone() for name, tensor in first.network.state_dict().items()}
    for _ in range(2):
        for site in sites:
            site.train(ExchangeObject(weights=weights))
        updates = [site.get_weights() for site in sites]
        assert [update.statistics[FlStatistics.NUM_EXECUTED_ITERATIONS] for update in updates] == [50, 50]
        assert all(update.weights["input_block.conv1.conv.weight"].any() for update in updates)
        weights = {name: w + sum(u.weights[name] for u in updates) / 2 for name, w in weights.items()}

    assert progress == pytest.approx([(step + 0.5) / 100 for step in range(100)])
    assert torch.equal(images[50], first.data_loader.dataset[50]["image"])
    with pytest.raises(InputError, match="All 100 planned steps"):
        sites[0].train(ExchangeObject(weights=weights))
    first.network.load_state_dict(weights)
    save_trained(tmp_path / "a", first.network, sites[0].train_workflow.train_dataset)
    stored = Model(tmp_path / "a", device="cpu").network.input_block.conv1.conv.weight
    assert torch.equal(stored, weights["input_block.conv1.conv.weight"])
    sites[0].finalize()
    assert not list(run_folder(tmp_path / "a").rglob("*.npy"))
