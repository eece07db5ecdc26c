"""Setting up an environment and surviving its worker, with a tiny wheel that has the real protocol."""

import os
import subprocess
import sys
import zipfile
from importlib.resources import files
from pathlib import Path
from pkgutil import iter_modules

import pytest

import WeakSupLib.worker
from WeakSupLib.environment import pip_arguments, set_up
from WeakSupLib.jobs import JobError, finish
from WeakSupLib.worker import Worker

ACTIONS = """
import os, sys, time

print("Noise on import")

def echo(text):
    os.write(1, b"Noise from a C library\\n")
    yield {"result": text + sys.stdin.read()}

def hang():
    yield {"stage": "Hanging"}
    time.sleep(60)

def die():
    yield {"stage": "Dying"}
    print("Last words", file=sys.stderr, flush=True)
    os._exit(3)

ACTIONS = {"echo": echo, "hang": hang, "die": die, "divide": lambda: 1 / 0}
"""


def write_wheel(folder, name, modules, metadata=""):
    info = f"{name}-1.0.dist-info"
    content = modules | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in content.items():
            wheel.writestr(path, text)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of an environment that was set up offline, with awkward characters in both paths."""
    root = tmp_path_factory.mktemp("set up") / "a & $b é"
    (wheels := root / "my wheels").mkdir(parents=True)
    real = (
        "errors.py",
        "memory.py",
        "startup.py",
        "worker/__init__.py",
        "worker/__main__.py",
        "worker/server.py",
    )
    modules = {f"monai_weaksup/{name}": (files("monai_weaksup") / name).read_text("utf-8") for name in real}
    modules["monai_weaksup/io.py"] = "from json import loads as load_json"
    modules["monai_weaksup/worker/actions.py"] = f"import tiny_dependency\n{ACTIONS}"
    write_wheel(wheels, "monai_weaksup", modules, "Requires-Dist: tiny_dependency\n")
    write_wheel(wheels, "tiny_dependency", {"tiny_dependency.py": ""})
    return finish(set_up(Path(sys.executable), str(wheels), root / "environment", os.environ))


@pytest.fixture
def tiny(python, tmp_path, monkeypatch):
    """A worker whose temporary files go to `tmp_path`, and must be gone after it."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    worker = Worker(python, os.environ)
    yield worker
    worker.stop()
    assert list(tmp_path.iterdir()) == []


def echo(worker, text="still here"):
    return finish(worker.request("echo", text=text))["result"]


def test_text_survives_the_trip_and_printing_does_not_disturb_it(tiny):
    assert echo(tiny, 'Größe "1"\n肝') == 'Größe "1"\n肝'


def test_a_bug_is_one_line_with_details_and_the_worker_lives_on(tiny):
    pid = tiny.start().pid
    with pytest.raises(JobError, match=r"ZeroDivisionError: division by zero$") as error:
        finish(tiny.request("divide"))
    assert "Traceback" in error.value.details
    assert (echo(tiny), tiny.process.pid) == ("still here", pid)


def test_cancelling_ends_the_work_and_removes_its_files(tiny):
    (scan := finish(tiny.ready()) / "scan.nrrd").touch()
    process, job = tiny.process, tiny.request("hang")
    assert "Hanging" in job
    job.close()
    assert not process.is_running
    assert not scan.exists()
    assert echo(tiny) == "still here"


def test_a_worker_that_dies_of_a_request_is_reported_and_restarted(tiny):
    with pytest.raises(JobError, match=r"exit status 3\). Last words"):
        finish(tiny.request("die"))
    assert echo(tiny) == "still here"


def test_a_worker_that_died_while_idle_is_restarted_silently(tiny):
    finish(tiny.ready())
    os.kill(tiny.process.pid, 9)
    tiny.process.wait()
    assert echo(tiny) == "still here"


def test_the_worker_removes_the_files_of_a_client_that_crashed(python, tmp_path):
    command, variables = [python, "-I", "-m", "monai_weaksup.worker"], {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as worker:
        worker.stdout.readline()
        (next(tmp_path.iterdir()) / "scan.nrrd").touch()
    assert list(tmp_path.iterdir()) == []


def test_another_protocol_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(WeakSupLib.worker, "PROTOCOL", 0)
    with pytest.raises(JobError, match="Install both from the same release"):
        echo(tiny)


def test_an_environment_without_the_package_is_named(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    tiny.python = folder / tiny.python.parent.name / tiny.python.name
    with pytest.raises(JobError, match=r"(?s)No module named 'monai_weaksup'.*Set the environment up"):
        echo(tiny)
    tiny.python = folder / "missing"
    with pytest.raises(JobError, match="missing cannot be started"):
        echo(tiny)


@pytest.mark.parametrize("source", ["", "monai_weaksup", "monai-weaksup==0.1", "--pre", "empty"])
def test_nothing_is_installed_by_name(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(JobError, match="is not a clone"):
        finish(set_up(Path(sys.executable), source, tmp_path / "environment", os.environ))
    assert not (tmp_path / "environment").exists()


def test_clones_wheels_and_urls_are_one_argument_and_never_an_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pyproject.toml", "-e x.whl"):
        (tmp_path / name).touch()
    assert pip_arguments(".") == [str(tmp_path)]
    assert pip_arguments("-e x.whl") == [str(tmp_path / "-e x.whl")]
    assert pip_arguments(" git+file:///clone@v1 ") == ["git+file:///clone@v1"]


def test_a_folder_with_other_files_does_not_become_an_environment(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    with pytest.raises(JobError, match="holds other files"):
        finish(set_up(Path(sys.executable), str(tmp_path), tmp_path, os.environ))


def test_a_failed_step_gives_its_cause(tmp_path):
    (file := tmp_path / "a.whl").touch()
    with pytest.raises(JobError, match=r"Creating the environment failed .*a\.whl"):
        finish(set_up(Path(sys.executable), str(file), file / "environment", os.environ))


def test_the_extensions_folder_adds_nothing_to_the_slicer_package():
    folder = Path(__file__).parents[2] / "slicer"  # slicer-core imports every module in such a folder.
    assert not (folder / "__init__.py").exists()
    assert list(iter_modules([str(folder)])) == []


def test_setting_up_again_replaces_the_same_version(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr("WeakSupLib.environment._run", lambda _, command, __: commands.append(command) or ())
    finish(set_up(Path(sys.executable), "git+file:///clone", tmp_path, {}))
    assert commands[-1][-3:] == ["--force-reinstall", "--no-deps", "git+file:///clone"]
