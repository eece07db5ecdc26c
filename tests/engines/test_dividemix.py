import csv
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from ignite.engine import Events
from torch.utils.data import DataLoader

from monai_weaksup import train
from monai_weaksup.data import AnnotationSource, Case, TrainingBatches, load_dataset
from monai_weaksup.data.dataset.methods import MethodChoice
from monai_weaksup.data.suspects import Suspect
from monai_weaksup.engines import ObjectiveTrainer, StepSampler
from monai_weaksup.engines.methods import dividemix
from monai_weaksup.engines.methods.dividemix import SUSPECTS, DivideMix, SuspectList
from monai_weaksup.losses import Context, Objective, PartialCrossEntropyLoss
from monai_weaksup.workflows.training_report import find_report
from plans import plan_with

TRUTH = np.pad(np.ones((6, 6, 6), int), 5)
WRONG = {2: np.roll(TRUTH, 4, 0), 7: np.roll(TRUTH, -5, 1)}


def pairs(wrong, strokes=False):
    rng, painted = np.random.default_rng(0), np.arange(16) % 3 == 0 if strokes else True
    return [
        (TRUTH + rng.normal(0, 0.05, TRUTH.shape), np.where(painted, wrong.get(i, TRUTH), -1))
        for i in range(12)
    ]


def trainer_on(dataset, steps=80, kinds=(DivideMix,)):
    """Train one voxel's worth of network, on patches that hold a part of each scan."""
    torch.manual_seed(0)
    spec = load_dataset(dataset)
    plan = plan_with(class_names=spec.classes.names, patch_size=(10, 10, 10), batch_size=3, steps=steps)
    batches = TrainingBatches(spec.cases, spec.classes, plan, dataset.parent / "cache")
    network = torch.nn.Conv3d(1, 2, 1)
    return ObjectiveTrainer(
        device="cpu",
        plan=plan,
        train_data_loader=DataLoader(batches, batch_size=None, sampler=StepSampler(steps)),
        network=network,
        optimizer=torch.optim.Adam(network.parameters(), lr=0.3),
        objective=Objective({"strokes": PartialCrossEntropyLoss()}),
        methods=[kind(batches, dataset.parent) for kind in kinds],
    )


def listed(folder):
    with (folder / SUSPECTS).open(newline="") as stream:
        return {(row["case"], row["class"]) for row in csv.DictReader(stream)}


@pytest.mark.parametrize("strokes", [False, True])
def test_wrong_annotations_are_listed_as_text(make_dataset, tmp_path, strokes):
    trainer_on(make_dataset(pairs(WRONG, strokes), classes="{background: 0, =a: 1}")).run()
    assert listed(tmp_path) == {("c2", "'=a"), ("c7", "'=a")}


def test_listing_alone_changes_no_weight(make_dataset, tmp_path):
    dataset = make_dataset(pairs(WRONG))
    plain, listing = trainer_on(dataset, kinds=()), trainer_on(dataset, kinds=(SuspectList,))
    plain.run()
    listing.run()
    assert listed(tmp_path) >= {("c2", "a"), ("c7", "a")}
    torch.testing.assert_close(plain.network.state_dict(), listing.network.state_dict(), rtol=0, atol=0)


def test_clean_annotations_are_not_listed(make_dataset, tmp_path):
    trainer_on(make_dataset(pairs({}))).run()
    assert not listed(tmp_path)


def test_a_resumed_run_ends_exactly_like_an_unbroken_one(make_dataset):
    dataset, snapshots = make_dataset(pairs(WRONG)), []
    whole, resumed = trainer_on(dataset), trainer_on(dataset)
    whole.add_event_handler(
        Events.ITERATION_COMPLETED(once=62), lambda: snapshots.append(deepcopy(whole.snapshot()))
    )
    whole.run()
    resumed.restore(snapshots[0])
    assert resumed.methods[0].suspect.any()
    resumed.run()
    for name in ("network", "method 0"):
        states = (trainer.snapshot()["parts"][name] for trainer in (whole, resumed))
        torch.testing.assert_close(*states, rtol=0, atol=0)


def scored(method, logits, labels, cases):
    context = Context(logits, target=labels, propagated=labels)
    return method.score(context, {"case": cases}, lambda context: context)


@pytest.fixture
def method(make_dataset):
    """Suspects the first class of the second case."""
    spec = load_dataset(make_dataset(pairs({})[:2], classes="{background: 0, a: 1, b: 2}"))
    plan = plan_with(class_names=spec.classes.names, class_values=spec.classes.values)
    method = DivideMix(TrainingBatches(spec.cases, spec.classes, plan, "unused"), "unused")
    method.suspect[1, 1] = True
    return method


def test_only_the_suspect_class_of_the_suspect_case_is_replaced(method):
    labels = torch.tensor([[[-1, 0, 1, 2, 2, 0]]] * 2, dtype=torch.int16)
    logits = torch.eye(3)[:, [1, 1, 0, 0, 2, 2]].expand(2, 3, 6)
    context = scored(method, logits, labels, torch.tensor([1, 0]))
    assert context.target[:, 0].tolist() == [[-1, 1, -1, 2, 2, 0], [-1, 0, 1, 2, 2, 0]]
    assert torch.equal(context.propagated, context.target)
    assert method.tally[1, 1:].tolist() == [[0, 1, 1, 1], [1, 2, 2, 1]]


def test_finding_an_organ_that_nobody_drew_is_no_disagreement(method):
    labels, undrawn = torch.tensor([[[0, 1, 0]]]), torch.tensor([[False, False, True]])
    context = Context(torch.eye(3)[None], target=labels, undrawn=undrawn)
    method.score(context, {"case": torch.tensor([0])}, lambda context: context)
    assert method.tally[0, 1:].tolist() == [[1, 1, 1, 1], [0, 0, 0, 0]]


def test_a_step_never_reads_a_value_back(method):
    with torch.device("meta"):  # Its tensors have no values to read.
        inputs = torch.zeros(2, 3, 6), torch.zeros(2, 1, 6, dtype=torch.int16), torch.zeros(2, dtype=int)
    assert scored(method.to("meta"), *inputs).target.is_meta


def test_a_step_adds_what_the_other_ranks_saw(method, monkeypatch):
    theirs = torch.rand_like(method.tally)
    monkeypatch.setattr(dividemix, "rank_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda ours: ours.add_(theirs))
    for _ in range(2):
        scored(method, torch.eye(3)[None], torch.tensor([[[0, 1, 2]]]), torch.tensor([0]))
    torch.testing.assert_close(method.tally, 2 * (theirs + torch.tensor([1, 0]).view(2, 1, 1)))


def test_the_report_has_the_list_until_a_training_makes_none(make_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(dividemix, "find_suspects", lambda *_: [Suspect(1, 1, 0.75, 0.125, 1)])
    out = tmp_path / "model"
    for name, expected in (("list_suspects", True), ("none", False)):
        dataset = make_dataset(pairs({})[:2], extra=f"methods: {{noisy_labels: {name}}}")
        train(dataset, out=out, steps=2, device="cpu", overwrite=True)
        report, sentences = find_report(out)
        assert ('check.html#case-c1">c1<' in report.read_text("utf-8")) is expected
        assert any("of 1 case may be wrong" in sentence for sentence in sentences) is expected
        assert not list(out.rglob("*.csv"))


@pytest.mark.parametrize(("masks", "strokes", "expected"), [(10, 0, ["list_suspects"]), (9, 20, [])])
def test_listing_is_the_default_from_ten_full_masks_on(masks, strokes, expected):
    sources = [AnnotationSource(Path("labels"), unlabelled) for unlabelled in [None] * masks + [0] * strokes]
    assert MethodChoice().names([Case("case", Path("scan"), (source,)) for source in sources]) == expected
