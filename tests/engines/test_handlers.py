import pytest
import torch
from ignite.engine import Engine

from monai_weaksup.engines.handlers import TermHistory
from monai_weaksup.plan import Plan


def test_the_history_averages_runs_of_steps_and_ends_at_the_last():
    def step(engine, number):
        value = torch.tensor(float(number))
        return {"loss": 2 * value, "terms": {"late": value} if number > 302 else {}}

    trainer, history = Engine(step), TermHistory()
    trainer.plan = Plan().with_schedule(steps=304)
    history.attach(trainer)
    trainer.run(range(1, 305))
    assert history.curves["total"] == pytest.approx({1: 2} | {n: 2 * (n - 1) for n in range(4, 305, 3)})
    assert history.curves["late"] == {304: 303.5}
