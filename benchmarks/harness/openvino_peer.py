"""OpenVINO as a CPU peer: each op is a model of one node."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

PACKAGES = "openvino"


def is_installed() -> bool:
    return find_spec("openvino") is not None


def version() -> str:
    return str(_openvino().__version__).partition("-")[0]


def opset() -> Any:
    return _openvino().opset9


def _openvino() -> Any:
    # Importing OpenVINO sends a usage report, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("openvino")


def node_call(node_of: Callable[..., Any], arguments: list[Tensor]) -> Callable[[], Tensor]:
    """Return the call that runs `node_of(*parameters)` on `arguments`."""
    openvino = _openvino()
    feed = [tensor.contiguous().numpy() for tensor in arguments]
    parameters = [opset().parameter(array.shape, array.dtype) for array in feed]
    model = openvino.Model([node_of(*parameters).output(0)], parameters)
    options = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # some CPUs would default to bfloat16
        "ENABLE_CPU_PINNING": False,  # the calling thread also runs the other libraries
    }
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    # Its quickest way: nothing is copied, and every call writes to the same output memory.
    return lambda: torch.from_numpy(request.infer(feed, share_inputs=True, share_outputs=True)[0])
