import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.io.volume import c_ordered


@given(
    st.lists(st.integers(1, 4), min_size=3, max_size=4),
    st.sampled_from(["u1", "<i2", ">i2", "<f4", ">f4"]),
    st.randoms(),
)
def test_any_memory_order_becomes_what_numpy_makes_of_it(shape, dtype, random):
    values = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    values = values.transpose(random.sample(range(len(shape)), len(shape)))[:: random.choice([1, -1])]
    ordered, expected = c_ordered(values), np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    assert ordered.flags.c_contiguous
    assert ordered.dtype == expected.dtype
    assert np.array_equal(ordered, expected)
