import copy

import pytest
import torch

from monai_weaksup.engines import ConvMuon
from monai_weaksup.engines.optimizer import orthogonalise


@pytest.mark.parametrize("shape", [(16, 200), (200, 16)])
def test_orthogonalising_approaches_the_polar_factor(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * 1e-4
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise(matrix).float() - u @ vh, 2) < 0.4


def test_hidden_kernels_step_along_it_and_the_rest_as_adamw_does():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Conv3d(1, 8, 3), torch.nn.Conv3d(8, 16, 3, bias=False))
    theirs, before, x = copy.deepcopy(ours), ours[1].weight.clone(), torch.randn(2, 1, 8, 8, 8)
    for network, kind in ((ours, ConvMuon), (theirs, torch.optim.AdamW)):
        (
            network(x) * torch.randn(2, 16, 4, 4, 4, generator=torch.Generator().manual_seed(1))
        ).sum().backward()
        kind(network.parameters(), lr=0.01, weight_decay=0).step()
    torch.testing.assert_close(ours[0].state_dict(), theirs[0].state_dict())
    u, _, vh = torch.linalg.svd(theirs[1].weight.grad.flatten(1), full_matrices=False)
    assert torch.cosine_similarity((before - ours[1].weight).flatten(), (u @ vh).flatten(), 0) > 0.95
