import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax

from monai_weaksup.losses import ConsistencyLoss, PseudoLabeller


def random_case(seed, classes=3):
    rng = np.random.default_rng(seed)
    logits, teacher = rng.normal(0, 2, (2, 2, classes, 3, 4, 5))
    return logits, softmax(teacher, 1), rng.random((2, 1, 3, 4, 5)) < 0.7


@given(st.integers(0, 999), st.integers(2, 5), st.sampled_from([0.5, 1, 3]))
def test_the_distances_match_scipy_and_average_over_rejected_voxels_too(seed, classes, temperature):
    logits, teacher, kept = random_case(seed, classes)
    student, arguments = softmax(logits / temperature, 1), map(torch.from_numpy, (logits, teacher * kept))
    kl, squared = (ConsistencyLoss(distance=name, temperature=temperature) for name in ("kl", "squared"))
    logits, target = arguments
    assert kl(logits, target) == pytest.approx(
        temperature**2 * (rel_entr(teacher, student) * kept).sum(1).mean()
    )
    assert squared(logits, target) == pytest.approx(((teacher - student) ** 2 * kept).mean())


@pytest.mark.parametrize("distance", ["kl", "squared"])
def test_neither_the_teacher_nor_a_rejected_voxel_gets_a_gradient(distance):
    logits, teacher, kept = map(torch.from_numpy, random_case(0))
    ConsistencyLoss(distance=distance)(logits.requires_grad_(), teacher.requires_grad_() * kept).backward()
    assert teacher.grad is None
    assert torch.equal(logits.grad.abs().sum(1, keepdim=True) > 0, kept)


@given(st.integers(0, 999), st.sampled_from([0.01, 0.4, 1, 2]))
def test_sharpening_is_the_softmax_at_that_temperature(seed, temperature):
    _, teacher, kept = random_case(seed)
    target = PseudoLabeller(3, threshold=0, temperature=temperature)(torch.from_numpy(teacher * kept).float())
    np.testing.assert_allclose(target, softmax(np.log(teacher) / temperature, 1) * kept, atol=1e-4)


def test_a_class_that_is_never_confident_keeps_its_surest_voxels():
    organ = torch.cat([torch.full((1000,), 0.001), torch.linspace(0.55, 0.8, 10)])
    labeller = PseudoLabeller(2, threshold=0.95)
    for _ in range(100):
        counts = labeller(torch.stack([1 - organ, organ])[None]).sum((0, 2))
    assert counts.tolist() == [1000, (organ > 0.95 * 0.675 / 0.999).sum()]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PseudoLabeller(2, threshold=95), "`threshold`"),
        (lambda: ConsistencyLoss(distance="l1"), "`distance`"),
        (lambda: ConsistencyLoss()(torch.zeros(1, 2, 3, 3), torch.zeros(1, 1, 3, 3)), "like the logits"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
