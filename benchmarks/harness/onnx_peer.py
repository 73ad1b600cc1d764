"""ONNX Runtime as a CPU peer: each op is a graph of one node."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from benchmarks.workloads import PoolingInputs, SuppressionInputs

PACKAGES = "onnx onnxruntime"
_OPSET = 16  # the first in which RoiAlign has both pixel models


def is_installed() -> bool:
    return all(find_spec(package) for package in ("onnx", "onnxruntime"))


def version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)


def pooling(inputs: PoolingInputs) -> Callable[[], Tensor]:
    """Pool from one float32 NCHW map, which is all that ONNX's ops take."""
    spec, rois = inputs.spec, inputs.rois
    (features,) = inputs.features
    scale = 1 / spec.strides[0]
    if spec.op == "roi_pool":
        return _node(
            "MaxRoiPool", [features, rois], pooled_shape=inputs.output_size, spatial_scale=scale
        )
    return _node(
        "RoiAlign",
        [features, rois[:, 1:], rois[:, 0].long()],
        output_height=inputs.output_size[0],
        output_width=inputs.output_size[1],
        spatial_scale=scale,
        sampling_ratio=max(spec.sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if spec.aligned else "output_half_pixel",
    )


def suppression(inputs: SuppressionInputs) -> Callable[[], Tensor]:
    """Suppress one group of boxes. ONNX wants yxyx, but IoU is the same with the axes swapped."""
    limit, threshold = torch.tensor([len(inputs.boxes)]), torch.tensor([inputs.iou_threshold])
    run = _node(
        "NonMaxSuppression", [inputs.boxes[None], inputs.scores[None, None], limit, threshold]
    )
    return lambda: run()[:, 2]  # rows of (image, class, box)


def _node(op: str, arguments: list[Tensor], **attributes: Any) -> Callable[[], Tensor]:
    import onnxruntime
    from onnx import helper

    feed = {f"input{i}": tensor.contiguous().numpy() for i, tensor in enumerate(arguments)}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    node = helper.make_node(op, list(feed), ["output"], **attributes)
    graph = helper.make_graph([node], op, inputs, [helper.make_empty_tensor_value_info("output")])
    # The oldest file format that has the opset: onnx's default can be too new for the runtime.
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", _OPSET)])

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads that spin would take cores from whichever library is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: torch.from_numpy(session.run(None, feed)[0])
