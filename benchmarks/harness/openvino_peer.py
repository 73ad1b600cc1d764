"""OpenVINO as a CPU peer: each op is a model of one node."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import PoolingInputs, SuppressionInputs

PACKAGES = "openvino"


def is_installed() -> bool:
    return find_spec("openvino") is not None


def version() -> str:
    return str(_openvino().__version__).partition("-")[0]


def pooling(inputs: PoolingInputs) -> Callable[[], Tensor]:
    """Pool from one float32 NCHW map."""
    ops = _openvino().opset9
    spec, rois = inputs.spec, inputs.rois
    (features,) = inputs.features
    size, scale = inputs.output_size, 1 / spec.strides[0]
    if spec.op == "roi_pool":
        return _model(lambda *nodes: ops.roi_pooling(*nodes, size, scale), [features, rois])
    pixel_model = "half_pixel_for_nn" if spec.aligned else "asymmetric"
    settings = (*size, max(spec.sampling_ratio, 0), scale, "avg", pixel_model)
    return _model(
        lambda *nodes: ops.roi_align(*nodes, *settings), [features, rois[:, 1:], rois[:, 0].int()]
    )


def suppression(inputs: SuppressionInputs) -> Callable[[], Tensor]:
    """Suppress one group of boxes. OpenVINO wants yxyx, which gives the same IoU."""
    ops = _openvino().opset9
    limit = torch.tensor(len(inputs.boxes))
    thresholds = torch.tensor([inputs.iou_threshold, -torch.inf])  # of IoU, and of scores
    settings = [ops.constant(value.numpy()) for value in (limit, *thresholds)]
    run = _model(
        lambda *nodes: ops.non_max_suppression(*nodes, *settings, sort_result_descending=False),
        [inputs.boxes[None], inputs.scores[None, None]],
    )
    return lambda: run()[:, 2]  # rows of (image, class, box)


def _openvino() -> Any:
    # Importing OpenVINO sends a usage report, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("openvino")


def _model(node_of: Callable[..., Any], arguments: list[Tensor]) -> Callable[[], Tensor]:
    openvino = _openvino()
    feed = [tensor.contiguous().numpy() for tensor in arguments]
    parameters = [openvino.opset9.parameter(array.shape, array.dtype) for array in feed]
    model = openvino.Model([node_of(*parameters).output(0)], parameters)
    options = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # some CPUs would default to bfloat16
        "ENABLE_CPU_PINNING": False,  # the calling thread also runs the other libraries
    }
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    # Its quickest way: nothing is copied, and every call writes to the same output memory.
    return lambda: torch.from_numpy(request.infer(feed, share_inputs=True, share_outputs=True)[0])
