"""Tries a plan's compilers on a few lines, so that a bad one is found before the long compile."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from build_support.flags import compile_command
from build_support.host import BuildError, Host, Rejection
from build_support.linking import library_command
from build_support.plan import Plan, make_plan
from build_support.runner import run
from build_support.sources import Unit
from build_support.toolchain import CANNOT_LINK

_CXX_SOURCE = """\
#include <atomic>
#include <optional>
std::optional<int> trial(const std::atomic<int>& value) {
  if (value < 0) throw std::bad_optional_access();  // links only with the C++ library
  return value.load();
}
"""
_CUDA_SOURCE = """\
#include <cuda_runtime.h>
#include <cub/version.cuh>
#include <cmath>
#include <functional>
#if CUDART_VERSION / 10 != __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ || \\
    (__CUDACC_VER_MAJOR__ >= 13 && CUB_MAJOR_VERSION < 3)
#error the headers of two CUDA toolkits are mixed
#endif
__global__ void trial(float* value) { *value = floorf(*value); }
"""


def make_tried_plan(host: Host) -> Plan:
    """Plans again with each failure as a new fact, until a plan passes or none is left."""
    while rejection := _try(plan := make_plan(host)):
        host = replace(host, rejections=(*host.rejections, rejection))
    return plan


def _try(plan: Plan) -> Rejection | None:
    if output := _failure(replace(plan, cuda=None), "trial.cpp", _CXX_SOURCE):
        return Rejection(plan.compiler, None, output)
    if cuda := plan.cuda:
        one = replace(cuda.architectures, native=cuda.architectures.native[:1], ptx=())
        quick = replace(plan, cuda=replace(cuda, architectures=one))
        if output := _failure(quick, "trial.cu", _CUDA_SOURCE):
            return Rejection(cuda.host_compiler, cuda.toolkit, output)
    return None


def _failure(plan: Plan, name: str, text: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        source, compiled = Path(folder, name), Path(folder, "trial.o")
        source.write_text(text, encoding="utf-8")
        try:
            run(compile_command(plan, Unit(source), compiled), plan.compiler_for(Unit(source)))
        except BuildError as error:
            return str(error)
        try:
            if source.suffix == ".cpp":
                link = library_command(plan, [compiled], Path(folder, "linked"))
                run(link, plan.compiler)
        except BuildError as error:
            return f"error: {CANNOT_LINK}\n{error}"
    return None
