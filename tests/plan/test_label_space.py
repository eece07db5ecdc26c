import ast
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special

import monai_weaksup
from monai_weaksup.plan import LabelSpace

PACKAGE = Path(monai_weaksup.__file__).parent
LOGITS = np.random.default_rng(0).normal(size=(2, 3, 5))

OWN_WAY = re.compile(
    r"(softmax|sigmoid)\(|\.max\(.+\)\.indices|\.argmax\([^)]"
    r"|zip\(.*\.(values\b.*\.names|names\b.*\.values)\b|(array|tensor)\([\w.]*classes\.values"
)
EXEMPT = (
    *("ops/", "losses/", "plan/label_space.py"),
    "data/label_model.py",  # Bayes' rule over raters' votes, where there is no network.
    "data/annotations/resample.py",  # Its `argmax` matches axes.
)


def test_activation_is_a_softmax_or_sigmoids_after_a_background():
    logits, sigmoids = torch.from_numpy(LOGITS), special.expit(LOGITS)
    np.testing.assert_allclose(LabelSpace.numbered(3).activate(logits, axis=1), special.softmax(LOGITS, 1))
    independent = LabelSpace(tuple("_abc"), (0, 1, 2, 3), sigmoid=True).activate(logits, axis=1)
    np.testing.assert_allclose(independent[:, 1:], sigmoids)
    np.testing.assert_allclose(independent[:, 0], 1 - sigmoids.max(1))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(("values", "dtype"), [((0, 255, 2), np.uint8), ((0, 65535, 2), np.int32)])
def test_the_most_likely_class_becomes_its_value_and_back(convert, values, dtype):
    classes = LabelSpace(("background", "liver", "spleen"), values)
    channels = np.asarray(classes.most_likely(convert(LOGITS), axis=1))
    labels = classes.decode(channels)
    assert labels.dtype == dtype
    assert labels.tolist() == [[max(zip(v, values, strict=True))[1] for v in item.T] for item in LOGITS]
    np.testing.assert_array_equal(classes.encode(labels), channels)


def test_no_other_module_activates_chooses_or_decodes_classes():
    found = set()
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        if name.startswith(EXEMPT):
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call | ast.Attribute):
                code = ast.unparse(node).replace("np.argmax(", "")  # That one picks among axes or places.
                if OWN_WAY.search(code):
                    found.add(f"{name}:{node.lineno}")
    assert not found, "Use the methods of `LabelSpace`."
