import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from monai_weaksup.ops import resize


@given(st.tuples(*[st.integers(1, 6)] * 3), st.tuples(*[st.integers(0, 7)] * 3))
def test_enlarging_is_trilinear(shape, growth):
    volume = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    larger = [size + more for size, more in zip(shape, growth, strict=True)]
    expected = F.interpolate(volume[None], larger, mode="trilinear")[0]
    torch.testing.assert_close(torch.cat(list(resize.resize_slabs(volume, larger)), 1), expected)


def test_slabs_join_without_seams(monkeypatch):
    volume = torch.randn(2, 20, 9, 8, generator=torch.Generator().manual_seed(0))
    (whole,) = resize.resize_slabs(volume, (13, 5, 12))
    monkeypatch.setattr(resize, "_SLAB_VALUES", 300)
    slabs = list(resize.resize_slabs(volume, (13, 5, 12)))
    assert len(slabs) > 3
    torch.testing.assert_close(torch.cat(slabs, 1), whole)


def test_shrinking_does_not_alias():
    for axis in (1, 2, 3):
        stripes = (torch.arange(30) % 2).float().expand(1, 30, 30, 30).transpose(axis, 3)
        (small,) = resize.resize_slabs(stripes, (10, 10, 10))
        assert (small - 0.5).abs().max() < 0.1
