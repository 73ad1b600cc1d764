"""Modules and programs that a release saved still load, and give the results saved with them."""

import pytest
import torch
from torch.torch_version import TorchVersion

import detection_ops  # noqa: F401 (registers the ops)
from tests.released.releases import each_release, torch_version_of

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@each_release
@torch.no_grad()
def test_pickled_modules(release):
    stored = torch.load(release / "modules.pt", weights_only=False)
    assert stored
    for name, (module, inputs, want) in stored.items():
        torch.testing.assert_close(module(*inputs), want, msg=f"pickled {name}", **CLOSE)


@pytest.mark.compile
@each_release
@torch.no_grad()
def test_the_exported_program(release):
    writer = torch_version_of(release / "program.pt2")
    if torch.__version__ < TorchVersion(".".join(writer.split(".")[:2])):
        pytest.skip(f"torch.export's format is not forward compatible, and {writer} wrote this")
    inputs, want = torch.load(release / "program_values.pt", weights_only=False)
    program = torch.export.load(release / "program.pt2").module()
    torch.testing.assert_close(program(*inputs), want, **CLOSE)
