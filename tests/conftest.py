"""Markers, the `device` fixture, and the rule for when CUDA tests skip."""

import functools
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

# These need more tools and minutes, so they run only when named: `make test-cpp test-platforms`.
collect_ignore = ["cpp", "platforms"]

# The same examples on every run. The only fixtures used under `given` hold no state.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

MARKERS = (
    "cuda: needs a GPU and a CUDA build; DETECTION_OPS_REQUIRE_CUDA=1 fails instead of skipping",
    "large: uses tensors of more than 2^31 elements",
    "compile: goes through torch.compile or torch.export",
)


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_itemcollected(item):
    # Under `--dist loadgroup`, one process takes a file's tests, which share fixtures, and one
    # takes the large tests, as two at once would run out of memory.
    if item.config.pluginmanager.hasplugin("xdist"):
        group = "large" if item.get_closest_marker("large") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@functools.cache
def why_no_cuda():
    from detection_ops import _C

    if not torch.cuda.is_available():
        return "PyTorch sees no GPU"
    if not _C.has_cuda:
        return "detection_ops was built without CUDA"
    return None


@pytest.hookimpl(tryfirst=True)  # before any fixture touches the GPU
def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := why_no_cuda()):
        if os.environ.get("DETECTION_OPS_REQUIRE_CUDA") == "1":
            pytest.fail(f"DETECTION_OPS_REQUIRE_CUDA=1, but {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
