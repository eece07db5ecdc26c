import pytest
import torch
from torch.distributions import Categorical

from monai_weaksup.losses import Context, EntropyLoss, GatedCRFLoss, Objective, PartialCrossEntropyLoss, Ramp


@pytest.fixture
def context():
    torch.manual_seed(0)
    return Context(
        torch.randn(2, 3, 6, 7, requires_grad=True),
        image=torch.rand(2, 1, 6, 7),
        target=torch.randint(-1, 3, (2, 1, 6, 7)),
        mask=torch.rand(2, 1, 6, 7) < 0.8,
        spacing=(2, 1),
        progress=0.25,
    )


def test_the_total_weights_what_each_term_gives_alone(context):
    terms = {"strokes": PartialCrossEntropyLoss(), "crf": GatedCRFLoss(radius_mm=2), "entropy": EntropyLoss()}
    total, values = Objective(terms, {"crf": Ramp(8, end=0.5), "entropy": 0.5})(context)
    alone = {
        "strokes": PartialCrossEntropyLoss()(context.logits, context.target),
        "crf": GatedCRFLoss(radius_mm=2, spacing=(2, 1))(context.logits, context.image, context.mask),
        "entropy": Categorical(logits=context.logits.movedim(1, -1)).entropy()[context.mask[:, 0]].mean(),
    }
    expected = alone["strokes"] + 4 * alone["crf"] + 0.5 * alone["entropy"]
    torch.testing.assert_close(values, alone)
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, context.logits) for loss in (total, expected)))


def test_a_term_of_weight_zero_is_skipped_and_the_total_still_has_a_gradient(context):
    context.image = None
    total, values = Objective({"crf": GatedCRFLoss()}, {"crf": Ramp(1, start=0.5)})(context)
    total.backward()
    assert (total.item(), values) == (0, {})


def test_a_missing_input_is_named(context):
    context.image = None
    with pytest.raises(ValueError, match="GatedCRFLoss needs `image`"):
        Objective({"crf": GatedCRFLoss()})(context)


@pytest.mark.parametrize(("progress", "weight"), [(0, 0), (0.2, 0), (0.4, 1.5), (0.6, 3), (1, 3)])
def test_ramp(progress, weight):
    assert Ramp(3, start=0.2, end=0.6)(progress) == pytest.approx(weight)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Objective({}), "at least one"),
        (lambda: Objective({"entropy": EntropyLoss()}, {"entorpy": 1}), "entorpy"),
        (lambda: Objective({"mse": torch.nn.MSELoss()}), "must be a `Term`"),
        (lambda: Ramp(1, start=0.5, end=0.5), "start"),
    ],
)
def test_mistakes_are_refused_at_construction(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
