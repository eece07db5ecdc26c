import numpy as np
import pytest

from monai_weaksup.data import TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.annotations.components import single_structures


def mask(*corners):
    labels = np.zeros((40, 40, 8), int)
    for value, x, y in corners:
        labels[x : x + 8, y : y + 8, 2:6] = value
    return labels


@pytest.mark.parametrize(
    ("masks", "groups"),
    [
        pytest.param(
            [mask((1, 5 + i % 2, 5), (2, 13, 5)) for i in range(8)], [[1, 2], [1], [2]], id="one organ"
        ),
        pytest.param([mask((1, 5, 5), (2, 25, 5), (2, 25, 25))] * 8, [[1]], id="a paired organ"),
        pytest.param([mask((1, 4 * i, 0), (2, 4 * i, 8)) for i in range(8)], [], id="one lesion anywhere"),
        pytest.param([mask((1, 5, 5), (2, 13, 5))] * 3, [], id="too few cases to tell"),
    ],
)
def test_islands_are_dropped_only_from_one_structure_in_one_place(make_dataset, tmp_path, masks, groups):
    dataset = load_dataset(make_dataset([(m, m) for m in masks], classes="{background: 0, a: 1, b: 2}"))
    batches = TrainingBatches(dataset.cases, dataset.classes, make_plan(dataset), tmp_path / "cache")
    batches.prepare()
    found = single_structures(batches.store)
    assert [structure["channels"] for structure in found] == groups
    for structure in found:
        assert structure["island_ml"] == pytest.approx(0.256 / 2, rel=0.15)
