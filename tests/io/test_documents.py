import json

import pytest
import yaml

from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.io import load_json, read_config, read_markups

DOUBLING = "k0: &k0 [x]\n" + "".join(f"k{n}: &k{n} [*k{n - 1}, *k{n - 1}]\n" for n in range(1, 40))
CHAIN = "k0: &k0 [x]\n" + "".join(f"k{n}: &k{n} [*k{n - 1}]\n" for n in range(1, 100))
BEYOND_LIMITS = {
    "brackets": ("a: " + "[" * 3000 + "]" * 3000, "nested more than 50"),
    "indents": ("".join(" " * depth + "a:\n" for depth in range(400)), "nested more than 50"),
    "doubling aliases": (DOUBLING, "50,000 values"),
    "chained aliases": (CHAIN, "nested more than 50"),
    "long aliases": (f"a: &a {'x' * 9000}\nb: [{'*a, ' * 9000}]", "1,048,576 characters"),
    "circular alias": ("a: &a [*a]", "contains itself"),
    "long": ("#" * 2**21, "1,048,576 characters"),
}


@pytest.mark.parametrize("kind", BEYOND_LIMITS)
def test_yaml_beyond_a_limit_is_refused(tmp_path, kind):
    text, cause = BEYOND_LIMITS[kind]
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"a\.yaml.*{cause}"):
        load_dataset(tmp_path / "a.yaml")
    with pytest.raises(yaml.YAMLError, match=cause):
        read_config(tmp_path / "a.yaml")


def test_ordinary_aliases_and_nesting_are_read(tmp_path):
    text = "base: &base {size: [1, 2.5]}\nother: {<<: *base, on: true}\n"
    (tmp_path / "a.yaml").write_text(text)
    assert read_config(tmp_path / "a.yaml") == yaml.safe_load(text)
    assert load_json("[" * 50 + "]" * 50) == json.loads("[" * 50 + "]" * 50)


@pytest.mark.parametrize("depth", [51, 100_000])
def test_nested_markups_are_refused(tmp_path, depth):
    (tmp_path / "a.mrk.json").write_text('{"markups": ' * depth + "[]" + "}" * depth)
    with pytest.raises(InputError, match=r"a\.mrk\.json.*nested more than 50"):
        read_markups(tmp_path / "a.mrk.json")


@pytest.mark.parametrize("name", ["a.mrk.json", "a.fcsv"])
def test_huge_markups_are_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b" " * (2**24 + 1))
    with pytest.raises(InputError, match="limit of 16 MB"):
        read_markups(tmp_path / name)
