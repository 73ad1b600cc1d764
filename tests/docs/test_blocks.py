"""Every Python block runs. If one raises NameError, give what it assumes in inputs.py."""

import functools
import re

import pytest
from torchvision.models import detection, list_models

from tests.docs.inputs import assumed_by
from tests.docs.pages import BLOCKS, SECTIONS, blocks_of, run
from tests.support.processes import run_python

OTHER_LANGUAGES = {"cmake", "cpp", "json", "sh", "text", "toml", "yaml"}
LOOKS_LIKE_PYTHON = re.compile(r"\bimport \w|\b(ops|detection_ops|torch)\.[\w.]+\(")
# `legacy.install` changes the whole process, for good.
IN_OWN_PROCESS = [name for name, blocks in SECTIONS.items() if "legacy.install" in str(blocks)]


def without_downloads(build, **options):
    return build(**options | {"weights": None, "weights_backbone": None})


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def untrained_models(monkeypatch):
    for name in list_models(detection):
        build = functools.partial(without_downloads, getattr(detection, name))
        monkeypatch.setattr(detection, name, build)


@pytest.mark.parametrize("count", [40, 0], ids=["ordinary", "empty"])
@pytest.mark.parametrize("section", [name for name in SECTIONS if name not in IN_OWN_PROCESS])
def test_it_runs(section, count, device):
    if device == "cpu" and "CUDAGraph" in str(SECTIONS[section]):
        pytest.skip("it captures a CUDA graph")
    run(section, device, **assumed_by(section, count, device))


@pytest.mark.parametrize("section", IN_OWN_PROCESS)
def test_it_runs_beside_a_fork(section, tmp_path):
    (tmp_path / "maskrcnn_benchmark").mkdir()
    (tmp_path / "maskrcnn_benchmark/__init__.py").touch()
    lines = [*(block.code for block in SECTIONS[section]), "from maskrcnn_benchmark import _C"]
    result = run_python("-c", "\n".join(lines), cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_no_python_block_escapes_by_its_label():
    for block in BLOCKS:
        is_diagram = block.language == "" and not LOOKS_LIKE_PYTHON.search(block.code)
        assert is_diagram or block.language in {"python", *OTHER_LANGUAGES}, block


def test_every_style_of_fence_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`\n```python\n# c\n```\n## D's\n- e\n  ```python\n  f()\n  ```\n~~~py\ng\n~~~\n"
    )
    assert [block[1:] for block in blocks_of(page)] == [
        ("page#a-b", 2, "python", "# c\n"),
        ("page#ds", 7, "python", "f()\n"),
        ("page#ds", 10, "py", "g\n"),
    ]
