import gc
import re
import sys
import weakref
from pathlib import Path

import pytest

import monai_weaksup
from monai_weaksup.startup import import_quickly


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "probe.py").write_text("import gc\nwas_collecting = gc.isenabled()\n")
    yield "probe"
    sys.modules.pop("probe", None)


def test_the_collector_pauses_only_for_the_import(module):
    class Cycle:
        pass

    cycle = Cycle()
    cycle.itself, alive = cycle, weakref.ref(cycle)
    assert not import_quickly(module).was_collecting
    assert gc.isenabled()
    del cycle
    gc.collect()
    assert alive() is None


def test_it_also_pauses_beside_frozen_objects_such_as_python_3_12_starts_with(module):
    gc.freeze()
    try:
        assert not import_quickly(module).was_collecting
    finally:
        gc.unfreeze()


def test_a_failed_import_leaves_it_running():
    with pytest.raises(ModuleNotFoundError):
        import_quickly("monai_weaksup.no_such_module")
    assert gc.isenabled()


def test_the_library_leaves_its_host_alone():
    package = Path(monai_weaksup.__file__).parent
    tuning = re.compile(r"import gc\b|mallopt|monai_weaksup\.startup")
    files = [
        file.relative_to(package) for file in package.rglob("*.py") if tuning.search(file.read_text("utf-8"))
    ]
    assert {file.parts[0] for file in files} == {"cli", "worker", "startup.py"}
