"""ONNX Runtime as a CPU peer: each op is a graph of one node."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

PACKAGES = "onnx onnxruntime"
_OPSET = 16  # the first in which RoiAlign has both pixel models


def is_installed() -> bool:
    return all(find_spec(package) for package in ("onnx", "onnxruntime"))


def version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)


def node_call(op: str, arguments: list[Tensor], **attributes: Any) -> Callable[[], Tensor]:
    """Return the call that runs one ONNX operator on `arguments`."""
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
