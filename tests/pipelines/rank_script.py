"""What each rank runs for `test_ranks.py`: a training that is interrupted and resumed."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_weaksup.engines import checkpoints


def train(folder, dataset, rank, stop_at=None):
    configs = [str(folder / "model" / "configs" / name) for name in ("train.json", "multi_gpu_train.json")]
    workflow = ConfigWorkflow(configs, bundle_root=folder / "model", dataset_file=dataset, steps=4)
    workflow.initialize()
    trainer, seen = workflow.trainer, {}

    @trainer.on(Events.ITERATION_STARTED)
    def intervene():
        if trainer.state.iteration == stop_at:
            raise InterruptedError
        seen[trainer.state.iteration] = trainer.state.batch["image"]
        if rank == 1:
            trainer.state.batch["label"].fill_(-1)
            trainer.state.batch["propagated"].fill_(-1)

    workflow.run()
    torch.save((dict(trainer.network.module.named_parameters()), seen), folder / f"rank{rank}.pt")
    workflow.finalize()


if __name__ == "__main__":
    folder, dataset, rank = Path(sys.argv[1]), Path(sys.argv[2]), int(os.environ["RANK"])
    checkpoints._SHARE_OF_TIME = 1e9
    with suppress(RuntimeError):
        train(folder, dataset, rank, stop_at=3)
    train(folder, dataset, rank)
