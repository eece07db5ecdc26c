import pytest
import torch
from ignite.engine import Events

from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.losses import EntropyLoss, Objective
from plans import plan_with


def trainer_on(image, steps, weight=1.0):
    network = torch.nn.Conv3d(1, 2, 1, bias=False)
    network.weight.data = torch.tensor([0.5, -0.5]).view(2, 1, 1, 1, 1)
    return ObjectiveTrainer(
        device="cpu",
        plan=plan_with(steps=steps),
        train_data_loader=[{"image": image}] * steps,
        network=network,
        optimizer=torch.optim.SGD(network.parameters(), lr=0.5),
        objective=Objective({"entropy": EntropyLoss()}, {"entropy": weight}),
    )


def test_it_takes_exactly_the_planned_steps_and_schedules_span_them():
    seen, rates = [], []
    trainer = trainer_on(torch.ones(1, 1, 2, 2, 2), 73, weight=lambda progress: seen.append(progress) or 1)
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: rates.append(trainer.optimizer.param_groups[0]["lr"])
    )
    trainer.run()
    assert seen == pytest.approx([(step + 0.5) / 73 for step in range(73)])
    assert max(rates) == 0.5
    assert 0 < rates[-1] < rates[0] < 0.1
    assert trainer.state.output["terms"]["entropy"] < 0.1


def test_a_loss_that_is_not_finite_stops_the_run_and_is_named():
    with pytest.raises(FloatingPointError, match="entropy"):
        trainer_on(torch.full((1, 1, 2, 2, 2), torch.nan), 3).run()
