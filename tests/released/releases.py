"""The stored releases, and the PyTorch that wrote each one's files."""

import json
import zipfile
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/api.json"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def api_of(release):
    return json.loads((release / "api.json").read_text(encoding="utf-8"))


def torch_version_of(program):
    with zipfile.ZipFile(program) as archive:
        (model,) = (name for name in archive.namelist() if name.endswith("models/model.json"))
        return json.loads(archive.read(model))["torch_version"]
