"""Private PyTorch names are in one module, and the package outlives the loss of each."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

import detection_ops
from detection_ops._runtime import probe, torch_private
from tests.support.operators import SCHEMAS
from tests.support.processes import run_python

PACKAGE = Path(detection_ops.__file__).parent

FEATURE_OF = {name: feature for feature in probe.FEATURES for name in feature.names}
CHANGED_CALLS = [
    "torch._C:_dispatch_call_boxed=",
    "torch._C:_get_tracing_state=",
    "torch.autograd.forward_ad:_set_fwd_grad_enabled=",
    "torch.utils._pytree:_register_namedtuple=",
]
CASES = [*FEATURE_OF, *CHANGED_CALLS]

NOT_PYTORCHS = {
    *SCHEMAS,
    *("_C", "_set_simd_path", "_simd_path", "_simd_paths"),
    *("_asdict", "_fields", "_make", "_replace"),  # named tuples
    *("_ActionsContainer", "_forkserver", "_preload_modules", "_supplies_local_rank"),
    *("_get_top_n_idx", "_resize_image_and_masks", "_wh_pairs"),  # torchvision
}


@pytest.fixture(scope="module")
def outcomes():
    fork_safe = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = run_python(Path(__file__).with_name("lose_names.py"), "", *CASES, **fork_safe)
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    assert list(outcomes) == ["", *CASES], done.stderr
    return outcomes


@pytest.mark.compile
@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded PyTorch")
@pytest.mark.parametrize("case", CASES)
def test_eager_calls_compile_and_export_outlive_each_name(outcomes, case):
    intact, outcome = outcomes[""], outcomes[case]
    assert "error" not in outcome, outcome["error"]
    assert outcome["results"] == intact["results"]
    lost = [FEATURE_OF[case.removesuffix("=")]]
    if lost == [torch_private.FAST_PATH]:
        lost.append(torch_private.TORCH_FUNC)
    assert (intact["lost"], outcome["lost"]) == ([], [feature.loss for feature in lost])


def private_names(source):
    """Those that it imports from torch, or reads from anything but `self`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                paths = [each.name for each in names if re.match(r"torch\b", each.name)]
            case ast.ImportFrom(module, names) if re.match(r"torch\b", module or ""):
                paths = [f"{module}.{each.name}" for each in names]
            case ast.Attribute(ast.Name("self")):
                continue
            case ast.Attribute(ast.Name("torch"), "_C"):
                yield "torch._C"
                continue
            case ast.Attribute(attr=name) | ast.Call(
                ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]
            ):
                paths = [] if name in NOT_PYTORCHS else [name]
            case _:
                continue
        yield from (path for path in paths if re.search(r"(^|\.)_[^_]", path))


@pytest.mark.parametrize(
    "line",
    [
        "import torch._dynamo",
        "from torch._C import Graph",
        "from torch.autograd.function import _SingleLevelFunction",
        "torch._C.Graph",
        "torch._foreach_mul_(a, b)",
        "op.default._schema",
        "self.op._handle",
        "getattr(op, '_handle', None)",
    ],
)
def test_the_scan_sees_each_way_to_use_one(line):
    assert list(private_names(line))


def test_one_module_holds_them_all():
    sources = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    users = {path: names for path, text in sources.items() if (names := set(private_names(text)))}
    assert set(users) == {Path(torch_private.__file__)}, users
