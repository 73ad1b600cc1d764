"""`run --package mmcv`, with the real mmcv-lite and mmengine."""

import importlib.util
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from detection_ops import legacy
from tests.legacy.support import require_mmcv
from tests.support.processes import run_python


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    require_mmcv()
    folder = tmp_path_factory.mktemp("mmengine")
    # mmengine imports transformers if it can, which takes longer than all the rest.
    (folder / "transformers.py").touch()
    command = "run", "--package", "mmcv", Path(__file__).with_name("mmengine_user.py"), "report"
    done = run_python("-m", "detection_ops", *command, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report").read_text()) | {"log": done.stderr}


def test_the_runner_resumes_its_weights_and_its_log(report):
    # Each step halves the error.
    assert report["losses"] == [[1], [1, 1 / 4, 1 / 16]]


def test_checkpoints_are_still_restricted(report):
    assert report["loads_a_statistic"]
    assert not report["loads_another_attribute"]
    assert not report["loads_another_class"]
    assert report["loads_what_the_user_allows"]


def test_mmengine_finds_the_ops_and_other_packages(report):
    assert report["has_ops"]
    assert report["compiler"].startswith("detection_ops")
    assert report["installed"] == [True, False]
    [folder] = importlib.util.find_spec("mmcv").submodule_search_locations
    assert report["folders"] == [folder, folder]


def test_what_was_supplied_is_logged(report):
    [line] = (line for line in report["log"].splitlines() if "legacy supplied" in line)
    for name in ("mmcv._ext", "numpy.float", "mmengine's HistoryBuffer in torch.load"):
        assert name in line
    assert "apex" not in line


def test_without_mmcv_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mmcv", None)
    with pytest.raises(ModuleNotFoundError, match="named 'mmcv': pip install mmcv-lite=="):
        legacy.install("mmcv")


def test_it_is_too_late_once_the_ops_have_found_another_extension(monkeypatch):
    for name in ("mmcv", "mmcv.ops"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__path__=[]))
    with pytest.raises(RuntimeError, match=r"mmcv\.ops has been imported already"):
        legacy.install("mmcv")
