"""The runtimes that exported models are tested in. Each maps a model to a function of arrays."""

import sys

import pytest


def onnx_runtime(proto):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    names = [each.name for each in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def openvino(proto):
    # Importing OpenVINO sends a usage report, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None
    core = pytest.importorskip("openvino").Core()
    options = {
        "INFERENCE_PRECISION_HINT": "f32",  # some CPUs would default to bfloat16
        "ENABLE_CPU_PINNING": False,  # other tests run in this thread
    }
    model = core.compile_model(core.read_model(proto.SerializeToString()), "CPU", options)
    return lambda arrays: list(model(arrays).to_tuple())
