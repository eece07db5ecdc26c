import multiprocessing
import os
import subprocess
import sys
import threading

import pytest
import torch
from torch.utils.data import DataLoader

from monai_weaksup.ops import LocalAffinity
from monai_weaksup.ops.jit import run_tasks

PROGRAM = """
from monai_weaksup.ops.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits))
"""


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def threads_used(count):
    """Run tasks that only finish if `count` of them run at once."""
    barrier, seen = threading.Barrier(count, timeout=30), set()
    run_tasks(lambda _: (seen.add(threading.get_ident()), barrier.wait()), range(4 * count))
    return seen


@pytest.mark.parametrize("count", [1, 3, 2])
def test_tasks_run_on_as_many_threads_as_torch_has(monkeypatch, count):
    monkeypatch.setattr(torch, "get_num_threads", lambda: count)
    seen = threads_used(count)
    assert len(seen) == count
    assert threading.get_ident() in seen


@pytest.mark.parametrize("count", [0, 1, 20])
def test_every_task_runs_once_also_when_nested(three_threads, count):
    done = []
    run_tasks(lambda i: run_tasks(done.append, range(5 * i, 5 * i + 5)), range(count))
    assert sorted(done) == list(range(5 * count))


def test_an_error_on_another_thread_reaches_the_caller(three_threads):
    barrier, caller = threading.Barrier(3, timeout=30), threading.get_ident()

    def work(_):
        barrier.wait()
        if threading.get_ident() != caller:
            raise IndexError("from the task")

    with pytest.raises(IndexError, match="from the task"):
        run_tasks(work, range(3))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_loader_worker_filters_on_threads_of_its_own(three_threads):
    def work(images):
        image = torch.stack(images)
        affinity = LocalAffinity(image, spacing=(1, 1), radius_mm=2, sigma_mm=2, sigma_intensity=0.3)
        return affinity.degree(), len(threads_used(3))

    images = list(torch.rand(4, 1, 8, 8))
    expected, _ = work(images)
    loader = DataLoader(images, 4, num_workers=1, collate_fn=work, multiprocessing_context="fork", timeout=60)
    ((degree, threads),) = loader
    assert torch.equal(degree, expected)
    assert threads == 3


def run_program(folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, folder / "program.py"]
    return subprocess.check_output(command, env=inherited | environment, text=True).split()


def test_a_second_process_loads_the_compiled_kernel(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert [run_program(tmp_path), run_program(tmp_path)] == [["42", "0"], ["42", "1"]]


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # A file in the folder's place stops even a user who ignores permissions.
    assert run_program(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["42", "0"]
    assert not list(tmp_path.rglob("*.nbi"))
