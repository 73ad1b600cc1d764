"""`install` and `run`. They change the whole process, so most of these start another."""

import json
import multiprocessing
import os
import subprocess
import sys
import textwrap
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import detection_ops
from detection_ops import legacy
from detection_ops.__main__ import main
from detection_ops.legacy._install import require_package
from tests.support.processes import TIMEOUT

FORK = Path(__file__).with_name("fork")
RUN = ("-m", "detection_ops", "run", "--package", "toy_rcnn")


def python(folder, *arguments, status=0, **environment):
    path = [str(Path(detection_ops.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))} | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert result.returncode == status, result.stderr
    return result


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


def trained(folder, rank=0):
    report = json.loads((folder / f"{rank}.json").read_text())
    assert report["losses"][-2] < report["losses"][0] / 2
    return report


def test_run_trains_an_unedited_fork_in_mixed_precision(device, tmp_path):
    options = "--device", device, "--opt-level", "O1"
    python(FORK, *RUN, "tools/train.py", tmp_path, *options)
    assert trained(tmp_path)["dtype"] == "torch.float16"


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_run_holds_in_data_loader_workers(method, tmp_path):
    log = python(FORK, *RUN, "tools/train.py", tmp_path, "--workers", method).stderr
    assert trained(tmp_path)["dtype"] == "torch.float32"
    assert log.count("supplied toy_rcnn._C") == 1


def test_run_under_torchrun_gives_each_rank_its_number(tmp_path):
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous
    python(FORK, *torchrun, *RUN, "tools/train.py", tmp_path, "--opt-level", "O1")
    assert trained(tmp_path, 0)["weights"] == trained(tmp_path, 1)["weights"]


@pytest.mark.parametrize(
    "command",
    [["script.py", "--local-rank=3"], [*RUN[:2], "--local-rank=3", *RUN[2:], "script.py"]],
    ids=["install", "run"],
)
def test_the_older_launchers_flag_reaches_a_group_of_arguments(command, tmp_path):
    # Each command is what `python -m torch.distributed.launch` gives rank 3.
    script = """
        import argparse, detection_ops
        detection_ops.legacy.install("toy_rcnn")
        parser = argparse.ArgumentParser()
        parser.add_argument_group("distributed").add_argument("--local_rank", type=int, default=0)
        print(parser.parse_args())
    """
    write(tmp_path, {"toy_rcnn/__init__.py": "", "script.py": script})
    assert python(tmp_path, *command, LOCAL_RANK="3").stdout.strip() == "Namespace(local_rank=3)"


@pytest.mark.parametrize("target", [["tools/show.py"], ["-m", "tools.show"]], ids=" ".join)
def test_run_passes_on_arguments_and_exit_status(target, tmp_path):
    show = "import sys; from toy_rcnn import _C; print(__name__, *sys.argv[1:]); sys.exit(7)"
    write(tmp_path, {"toy_rcnn/__init__.py": "", "tools/show.py": show})
    result = python(tmp_path, *RUN, *target, "--package", "x", "-h", "--", "-m", status=7)
    assert result.stdout.strip() == "__main__ --package x -h -- -m"


def test_run_takes_several_packages(tmp_path):
    script = "from toy_rcnn import _C; import other._C; print(other._C.nms is _C.nms)"
    write(tmp_path, {"toy_rcnn/__init__.py": "", "other/__init__.py": "", "script.py": script})
    assert python(tmp_path, *RUN, "--package", "other", "script.py").stdout == "True\n"


def test_install_patches_only_when_called_and_only_once(tmp_path):
    script = """
        import argparse, importlib.util, multiprocessing.spawn, sys
        import numpy, pytest, torch.hub

        def state():
            modules = "apex", "torch._six", "cityscapesscripts"
            return (
                [sys.modules.get(name) for name in modules],
                vars(numpy).get("float"),
                vars(torch.hub).get("_download_url_to_file"),
                multiprocessing.spawn.get_preparation_data,
                argparse.ArgumentParser.add_argument,
                list(sys.meta_path),
            )

        untouched = state()
        import detection_ops
        assert "detection_ops.legacy" not in sys.modules
        install = detection_ops.legacy.install
        with pytest.raises(ModuleNotFoundError):
            install("absent")
        assert state() == untouched

        install()
        installed = state()
        install()
        assert state() == installed != untouched

        import maskrcnn_benchmark._C
        assert maskrcnn_benchmark._C.nms is detection_ops._C.nms
        assert "torchvision" not in sys.modules
        assert importlib.util.find_spec("apex.amp")
        from cityscapesscripts.helpers import csHelpers
        for use in (lambda: csHelpers.ensurePath("x"), lambda: list(csHelpers.labels)):
            with pytest.raises(ImportError, match="pip install cityscapesscripts"):
                use()

        import lib.model._C
        install("lib.model")
        from lib.model import _C
        assert _C.ml_nms is maskrcnn_benchmark._C.ml_nms
    """
    files = {
        "script.py": script,
        "maskrcnn_benchmark/__init__.py": "",
        f"maskrcnn_benchmark/_C{EXTENSION_SUFFIXES[0]}": "left from an old build",
        "lib/model/__init__.py": "",
        "lib/model/_C.py": "",
        "apex/__init__.py": "import some_web_framework",  # PyPI's apex
    }
    write(tmp_path, files)
    first, second = (
        line for line in python(tmp_path, "script.py").stderr.splitlines() if "supplied" in line
    )
    for name in ("maskrcnn_benchmark._C", "apex.amp", "torch._six", "numpy.float"):
        assert name in first
    assert second.endswith("supplied lib.model._C")


@pytest.mark.parametrize("has_amp", [True, False], ids=["old apex", "apex without amp"])
def test_what_is_really_there_is_kept(has_amp, tmp_path):
    script = f"""
        import numpy
        numpy.float = "mine"
        vars(numpy).pop("row_stack", None)
        import fork
        import apex, cityscapesscripts
        assert apex.real and cityscapesscripts.real and numpy.float == "mine"
        assert numpy.row_stack([[1], [2]]).shape == (2, 1)
        assert hasattr(apex.amp, "real") == {has_amp} != hasattr(apex.amp, "initialize")
    """
    files = {
        "script.py": script,
        # The one line can go in the package itself.
        "fork/__init__.py": "import detection_ops; detection_ops.legacy.install(__name__)",
        "apex/__init__.py": "import torch._six; real = True",
        "cityscapesscripts/__init__.py": "real = True",
    }
    write(tmp_path, files | ({"apex/amp.py": "real = True"} if has_amp else {}))
    log = python(tmp_path, "script.py").stderr
    assert ("apex.amp" in log) != has_amp
    assert "cityscapesscripts" not in log


@pytest.mark.parametrize("name", ["no_such_fork", "no_such_fork.model", "json.decoder", "this"])
def test_a_missing_package_is_named(name):
    with pytest.raises(ModuleNotFoundError, match=f"package named '{name}'.*PYTHONPATH"):
        legacy.install(name)


@pytest.mark.parametrize("name", ["mmdet", "mmrotate", "mmcv.ops"])
def test_a_package_that_runs_on_mmcv_is_told_so(name):
    with pytest.raises(ValueError, match=f"must be 'mmcv' to run '{name}'"):
        legacy.install(name)


@pytest.mark.parametrize("name", ["adet", "mmdet3d", "third_party.mmdet", "torch"])
def test_a_package_with_another_extension_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"^install: package must be .* fork of it, got '{name}'"):
        legacy.install(name)


def test_other_names_are_judged_by_what_they_use(tmp_path, monkeypatch):
    uses = "from .. import _C\n_C.deform_conv_forward, _C.COCOevalAccumulate\n"
    files = {
        "renamed/__init__.py": "",
        "renamed/layers/ops.py": uses,
        "grown_fork/__init__.py": "",
        "grown_fork/layers/ops.py": uses + "_C.roi_align_forward",
        "small_fork/__init__.py": "",
        "small_fork/layers/ops.py": "from small_fork import _C\n_C.deform_conv_forward",
        "small_fork/defaults.py": "import torch\n_C = torch.Size()\n_C.numel(), torch._C.Graph",
    }
    write(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"got 'renamed', which uses _C\.COCOevalAccumulate"):
        legacy.install("renamed")
    require_package("grown_fork")
    require_package("small_fork")


def test_a_package_is_given_by_name():
    with pytest.raises(ValueError, match="must be a name to import"):
        legacy.install("lib/model")
    with pytest.raises(TypeError, match="must be a package's name, got module"):
        legacy.install(json)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "no script at 'absent.py'"),
        (["--", "absent.py"], "no script at 'absent.py'"),
        (["--package", "json", "-m", "absent"], "no module named 'absent'"),
        (["--package", "json", "-m", "./demo.py"], "no module named './demo.py'"),
        (["--package", "detrex", "demo.py"], "must be maskrcnn-benchmark or a fork"),
        (["--package", "model", "demo.py"], "set PYTHONPATH={lib}"),
    ],
)
def test_run_names_a_mistake(arguments, message, tmp_path, monkeypatch, capsys):
    write(tmp_path, {"demo.py": "", "lib/model/__init__.py": ""})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert main(["run", *arguments]) == 2
    assert message.format(lib=tmp_path / "lib") in capsys.readouterr().err
