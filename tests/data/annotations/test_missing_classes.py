import numpy as np
import pytest
import torch

from monai_weaksup import InputError, check, train
from monai_weaksup.data import TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.annotations.missing_classes import decide_missing, undrawn_classes
from monai_weaksup.losses import PartialCrossEntropyLoss, PartialDiceLoss
from monai_weaksup.workflows.training_report import find_report
from plans import plan_with

CLASSES = "{background: 0, liver: 1, aorta: 2, cyst: 3}"
CYSTS = [(2, 2, 1), (20, 20, 5), (2, 20, 2), (22, 2, 4), (13, 22, 1), (25, 12, 3)]  # Corner and side.


def anatomy(index, lift=0):
    """A mask with two organs that hardly move, and a cyst that is anywhere and of any size."""
    mask, (x, y, side), z = np.zeros((30, 28, 60), np.int16), CYSTS[index % 6], 4 + lift + index % 2
    mask[6:14, 6:14, z : z + 8] = 1
    mask[16:20, 8:12, z + 16 : z + 22 + index % 3] = 2
    mask[x : x + side, y : y + side, z : z + side] = 3
    return mask


def pair(mask, *erased):
    return 100.0 * mask + np.indices(mask.shape)[0], np.where(np.isin(mask, erased), 0, mask)


def decided(path):
    spec = load_dataset(path)
    return {
        (spec.classes.names[each.channel], "absent" if each.is_absent else "not drawn"): [
            case.name for case in each.cases
        ]
        for each in decide_missing(spec.cases, spec.classes)
    }


@pytest.fixture
def pairs():
    return [pair(anatomy(index), *{3: [2], 4: [2], 5: [2, 3]}.get(index, [])) for index in range(6)]


def test_an_organ_is_not_drawn_and_a_lesion_is_absent(make_dataset, pairs):
    assert decided(make_dataset(pairs, classes=CLASSES)) == {
        ("aorta", "not drawn"): ["c3", "c4", "c5"],
        ("cyst", "absent"): ["c5"],
    }


def test_a_class_that_stays_beside_another_is_an_organ_whatever_its_size(make_dataset):
    masks = [np.zeros((30, 28, 60), np.int16) for _ in range(7)]
    for mask, thickness in zip(masks, [1, 12, 3, 1, 12, 4, 0], strict=True):
        mask[4:12, 6:22, 20:36], mask[12 : 12 + thickness, 6:22, 20:36] = 1, 2
    path = make_dataset(map(pair, masks), classes="{background: 0, left: 1, right: 2}")
    assert decided(path) == {("right", "not drawn"): ["c6"]}


def test_the_dataset_file_has_the_last_word(make_dataset, pairs):
    path = make_dataset(pairs, classes=CLASSES, extra="if_missing: {aorta: absent, cyst: not drawn}")
    assert decided(path) == {("aorta", "absent"): ["c3", "c4", "c5"], ("cyst", "not drawn"): ["c5"]}
    with pytest.raises(InputError, match="Did you mean 'aorta'"):
        load_dataset(make_dataset(pairs, classes=CLASSES, extra="if_missing: {aorte: absent}"))


def test_the_table_says_that_an_organ_was_removed(make_dataset, pairs, tmp_path):
    (tmp_path / "table.csv").write_text("case,class,present\nc4,aorta,no\n")
    found = decided(make_dataset(pairs, classes=CLASSES, extra="descriptors: table.csv"))
    assert (found["aorta", "absent"], found["aorta", "not drawn"]) == (["c4"], ["c3", "c5"])


def test_an_organ_is_recognised_whatever_the_field_of_view(make_dataset):
    pairs = [pair(anatomy(index, lift)) for index, lift in enumerate([0, 28, 14])]
    pairs += [pair(anatomy(3), 2), pair(anatomy(4)[:, :, :14])]
    found = decided(make_dataset(pairs, classes=CLASSES))
    assert found == {("aorta", "not drawn"): ["c3"], ("aorta", "absent"): ["c4"]}


@pytest.mark.parametrize(
    ("value", "drawn", "verdict"), [(3, 6, "absent"), (3, 1, "absent"), (1, 3, "not drawn")]
)
def test_an_empty_mask_of_the_only_class(make_dataset, value, drawn, verdict):
    masks = [anatomy(index) == value for index in range(drawn)] + [np.zeros((30, 28, 60))]
    assert decided(make_dataset(map(pair, masks))) == {("a", verdict): [f"c{drawn}"]}


def test_a_class_that_only_one_case_has_is_not_taught_as_background(make_dataset):
    pairs = [pair(anatomy(0)), pair(anatomy(1), 2)]
    assert decided(make_dataset(pairs, classes=CLASSES)) == {("aorta", "not drawn"): ["c1"]}


def test_annotated_slices_may_leave_an_organ_out_too(make_dataset, pairs):
    for _, mask in pairs:
        mask[:, :, 1::2] = -1
    spec = load_dataset(make_dataset(pairs, classes=CLASSES))
    assert np.argwhere(undrawn_classes(spec.cases, spec.classes)).tolist() == [[3, 2], [4, 2], [5, 2]]


def test_batches_mark_what_is_not_drawn_and_favour_the_cases_that_have_it(make_dataset, pairs, tmp_path):
    spec = load_dataset(make_dataset(pairs, classes=CLASSES))
    plan = plan_with(make_plan(spec), patch_size=(4, 4, 4), batch_size=400)
    batch = TrainingBatches(spec.cases, spec.classes, plan, tmp_path / "cache")[0]
    expected = (batch["case"] >= 3)[:, None] & (torch.arange(4) == 2)
    assert torch.equal(batch["undrawn"], expected)
    assert torch.equal(batch["unknown"], expected)
    assert (batch["case"] < 3).float().mean() == pytest.approx((1 / 2 + 1 + 1 / 2) / 3, abs=0.07)


def test_dice_neither_rewards_nor_punishes_an_undrawn_class_for_itself():
    logits, target = torch.randn(1, 3, 5, 5), torch.randint(0, 2, (1, 1, 5, 5))
    p, drawn = logits.softmax(1)[0, 1], target[0, 0] == 1
    dice_of_drawn = (2 * p[drawn].sum() + 1) / (p.sum() + drawn.sum() + 1)
    loss = PartialDiceLoss()(logits, target, torch.tensor([[False, False, True]]))
    torch.testing.assert_close(loss, (1 - dice_of_drawn) / 2)


def test_cross_entropy_accepts_an_undrawn_class_on_the_background_alone():
    torch.manual_seed(0)
    logits, target = torch.randn(2, 3, 5, 5), torch.randint(-1, 2, (2, 1, 5, 5))
    p = logits.softmax(1)
    accepted = p.gather(1, target.clamp(min=0)) + torch.stack([p[0, 2:] * (target[0] == 0), 0 * p[1, 2:]])
    loss = PartialCrossEntropyLoss()(logits, target, torch.tensor([[False, False, True], [False] * 3]))
    torch.testing.assert_close(loss, -accepted[target >= 0].log().mean())


def test_the_check_and_the_training_say_what_was_decided(make_dataset, pairs, tmp_path):
    path, said = make_dataset(pairs, classes=CLASSES), "is missing from 3 annotations. It counts as not drawn"
    result = check(path, out=tmp_path / "check", device="cpu")
    assert any(said in note.message for note in result.audit.at("note"))
    assert said in result.report.read_text().partition("<details>")[0]
    train(path, out=tmp_path / "model", steps=1, device="cpu")
    report, sentences = find_report(tmp_path / "model")
    assert said in report.read_text()
    assert any(said in sentence for sentence in sentences)
