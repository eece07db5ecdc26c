"""The phases of `nnunet.py` that run in nnU-Net's own environment: `nnunet_worker.py PHASE ARGUMENT...`."""

from __future__ import annotations

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.paths import nnUNet_preprocessed
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.dataset_name_id_conversion import convert_dataset_name_to_id

CPU = torch.device("cpu")


def preprocess(dataset: str, configuration: str) -> None:
    ids, processes = [convert_dataset_name_to_id(dataset)], torch.get_num_threads()
    planning.extract_fingerprints(ids, num_processes=processes)
    planning.plan_experiments(ids)
    planning.preprocess(ids, configurations=[configuration], num_processes=[processes])


def train(dataset: str, configuration: str, variant: str, minutes: str, report: str) -> None:
    """Train on all cases, with the learning rate decayed by the clock and no time spent on validation."""
    folder = Path(nnUNet_preprocessed) / dataset
    plans = json.loads((folder / "nnUNetPlans.json").read_text())
    plans |= {"plans_name": variant, "continue_training": False}
    settings = plans["configurations"][configuration]
    if variant == "cpu":
        network = settings["architecture"]["arch_kwargs"]
        network["features_per_stage"] = [features // 2 for features in network["features_per_stage"]]
        settings["batch_size"] = 2
    description = json.loads((folder / "dataset.json").read_text())
    trainer = nnUNetTrainer(plans, configuration, "all", description, CPU)

    trainer.on_train_start()
    trainer.network.train()
    steps, start = 0, time.perf_counter()
    while (progress := (time.perf_counter() - start) / (60 * float(minutes))) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()

    run = {"version": version("nnunetv2"), "model": trainer.output_folder_base, "steps": steps}
    Path(report).write_text(json.dumps(run | {key: settings[key] for key in ("batch_size", "patch_size")}))


def predict(model: str, inputs: str, predictions: str) -> None:
    """Predict with nnU-Net's defaults, which include mirroring."""
    predictor = nnUNetPredictor(device=CPU, perform_everything_on_device=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(model, use_folds=("all",))
    predictor.predict_from_files_sequential(inputs, predictions)


if __name__ == "__main__":
    {"preprocess": preprocess, "train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
