"""The ops by PyTorch's public API alone."""

import pytest

from detection_ops._cli import doctor
from detection_ops._runtime import probe
from tests.support.processes import run_python

CORE = [
    "tests/runtime/in_fallback.py",
    "tests/contract/test_derivatives.py",
    "tests/roi/test_autograd.py",
    "tests/masks/test_paste_masks.py::test_derivatives",
    "tests/legacy/test_core_functions.py",
]


@pytest.mark.compile
def test_the_core_of_the_suites_passes():
    options = ["-q", "--show-capture=no", "-p", "no:cacheprovider"]
    done = run_python("-m", "pytest", *options, *CORE, DETECTION_OPS_PUBLIC_API="1")
    assert done.returncode == 0, done.stdout + done.stderr


def test_this_pytorch_passes_the_whole_probe(capsys):
    # Users would carry on without a feature, but we must hear of it.
    assert [feature.why_missing for feature in probe.FEATURES if not feature.works] == []
    doctor.run()
    assert "fast path, by PyTorch's private API" in capsys.readouterr().out


@pytest.mark.parametrize("mode", ["torch.inference_mode()", "torch.device('meta')"])
def test_the_probe_passes_under_a_mode(mode):
    script = (
        f"import torch\nwith {mode}: from detection_ops._runtime.probe import FEATURES\n"
        "print({feature.why_missing for feature in FEATURES})"
    )
    done = run_python("-c", script)
    assert done.stdout == "{None}\n", done.stderr
