from pathlib import Path

import pytest
import torch
from hypothesis import settings

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("real_data") and not SHARED_DATA.is_dir():
        pytest.skip("needs the public scans in ../shared/data")


@pytest.fixture(scope="session")
def shared_data():
    return SHARED_DATA
