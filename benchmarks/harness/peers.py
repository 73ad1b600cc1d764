"""The optional CPU peers. They have ROI ops for one float32 NCHW map, and NMS for one group."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from benchmarks.harness import onnx_peer, openvino_peer
from benchmarks.harness.results import ONNX_RUNTIME, OPENVINO
from benchmarks.workloads import PoolingInputs, SuppressionInputs


class Peer(Protocol):
    PACKAGES: str  # for pip

    def is_installed(self) -> bool: ...
    def version(self) -> str: ...
    def pooling(self, inputs: PoolingInputs) -> Callable[[], Tensor]: ...
    def suppression(self, inputs: SuppressionInputs) -> Callable[[], Tensor]: ...


ALL: dict[str, Peer] = {ONNX_RUNTIME: onnx_peer, OPENVINO: openvino_peer}


def installed() -> dict[str, Peer]:
    return {name: peer for name, peer in ALL.items() if peer.is_installed()}
