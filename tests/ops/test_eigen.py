import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from monai_weaksup.ops.eigen import closed_form_eigenvalues, leading_eigenvector


@given(seed=st.integers(0, 999), size=st.sampled_from([2, 3]), scale=st.sampled_from([1e-3, 1, 1e3]))
def test_the_closed_form_has_lapacks_eigenvalues_and_gradients(seed, size, scale):
    torch.manual_seed(seed)
    factor = torch.randn(4, size, size, dtype=torch.float64, requires_grad=True)
    matrix, upstream = scale * factor @ factor.mT, torch.randn(4, size, dtype=torch.float64)
    results = closed_form_eigenvalues(matrix), torch.linalg.eigvalsh(matrix).flip(-1)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(values, factor, upstream, retain_graph=True) for values in results))


@pytest.mark.parametrize("diagonal", [[2.0, 2], [2.0, 2, 2], [5.0, 2, 2], [5.0, 5, 2], [0.0, 0, 0]])
def test_equal_eigenvalues_have_finite_gradients(diagonal):
    matrix = torch.tensor(diagonal).diag().requires_grad_()
    values = closed_form_eigenvalues(matrix)
    assert_close(values, torch.tensor(diagonal))
    assert torch.autograd.grad(values[0], matrix)[0].abs().max() <= 1 + 1e-6


@given(seed=st.integers(0, 999), size=st.integers(2, 6), scale=st.sampled_from([0, 1e-6, 1, 1e8]))
def test_the_leading_eigenvector_attains_the_largest_eigenvalue(seed, size, scale):
    torch.manual_seed(seed)
    covariance = scale * torch.randn(size, 20).cov()
    vector = leading_eigenvector(covariance)
    assert_close(vector.norm(), torch.tensor(1.0))
    assert_close(vector @ covariance @ vector, torch.linalg.eigvalsh(covariance)[-1], rtol=1e-4, atol=0)
